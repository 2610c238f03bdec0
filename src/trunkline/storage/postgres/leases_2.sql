-- A node that finds fewer renewals than were confirmed to it knows that commits have been lost.
ALTER TABLE nodes ADD renewals bigint NOT NULL DEFAULT 0;
