-- Patroni runs this once, on the first primary.
CREATE ROLE trunkline LOGIN PASSWORD '@NODES_PASSWORD@';
CREATE DATABASE bus OWNER trunkline;
