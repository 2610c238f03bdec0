import jakarta.jms.*;
import java.util.List;
import java.util.Map;

/** What only Trunkline is expected to do, or what the test does the other half of. */
class Particular extends Scenario {
    /** These outlast a scenario, so that the test can act before the next. */
    private static Connection kept;
    private static Session transacted;

    void temporaryEntitiesAreTheConnectionsOwn() throws Exception {
        var owner = connect(here, null);
        var session = owner.createSession();
        var temporary = session.createTemporaryQueue();
        var stranger = session(there);
        var byName = stranger.createQueue(temporary.getQueueName());
        fails(JMSSecurityException.class, () -> stranger.createConsumer(byName));
        fails(JMSSecurityException.class, () -> browse(stranger, byName, null));
        send(stranger, byName, "m");
        drain(session, temporary, "m");
        owner.close();
        soon(() -> fails(InvalidDestinationException.class, () -> send(stranger, byName, "m")));
    }

    void nothingIsMadeOnFirstUse() throws Exception {
        var session = session(here);
        var missing = session.createQueue(name + "-missing");
        fails(InvalidDestinationException.class, () -> session.createConsumer(missing));
        var producer = session.createProducer(null);
        fails(InvalidDestinationException.class, () -> producer.send(missing, session.createMessage()));
    }

    /** As the specification asks. Artemis lets another connection unsubscribe it. */
    void aSharedSubscriptionInUseStaysAsItIs() throws Exception {
        session(here).createSharedDurableConsumer(topic, name);
        session(here).createSharedConsumer(topic, "other");
        fails(JMSException.class, () -> session(there).unsubscribe(name));
        fails(JMSException.class, () -> session(there).createSharedConsumer(topic, "other", "a = 1"));
    }

    void largeMessages() throws Exception {
        var session = session(here);
        var temporary = session.createTemporaryQueue();
        String text = "x".repeat(1_500_000);
        var sending = session(there, Session.SESSION_TRANSACTED);
        var message = sending.createTextMessage(text);
        message.setIntProperty("n", 1);
        sending.createProducer(null).send(temporary, message);
        send(sending, queue, "small");
        sending.commit();
        check(browse(session, temporary, "n = 1").equals(List.of(text)), "not browsed whole");
        check(text(session.createConsumer(temporary, "n = 1")).equals(text), "not received whole");
        drain(session, queue, "small");
    }

    /** Whichever store decides it, and so also for what travels from there to another. */
    void aTransactionKeepsWhatItsMessagesSay() throws Exception {
        var session = session(here, Session.SESSION_TRANSACTED);
        var reading = session(there);
        var subscriber = reading.createConsumer(topic, "JMSXGroupID = 'g'");
        send(session, queue, "1", "2", "3");
        var producer = session.createProducer(null);
        var message = session.createTextMessage("lasting");
        message.setStringProperty("JMSXGroupID", "g");
        producer.send(second, message, DeliveryMode.PERSISTENT, 7, 600_000);
        producer.send(topic, message);
        producer.setDeliveryDelay(1500);
        long began = System.currentTimeMillis();
        producer.send(third, session.createTextMessage("delayed"));
        session.commit();
        equal(text(reading.createConsumer(third)), "delayed");
        check(System.currentTimeMillis() - began >= 1500, "it came early");
        var got = next(reading.createConsumer(second));
        equal(List.of(got.getJMSMessageID() != null, got.getJMSPriority()), List.of(true, 7));
        check(Math.abs(got.getJMSExpiration() - began - 600_000) < PATIENCE_MS, "its expiry changed");
        expect(subscriber, "lasting");
        drain(reading, queue, "1", "2", "3");
    }

    void aSessionGoesOnAfterACommitIsRefused() throws Exception {
        var asker = connect(here, null);
        var reply = asker.createSession().createTemporaryQueue();
        send(session(there), queue, "request");
        var session = session(here, Session.SESSION_TRANSACTED);
        var consumer = session.createConsumer(queue);
        next(consumer);
        send(session, second, "undone");
        send(session, reply, "undone");
        asker.close();
        soon(() -> fails(InvalidDestinationException.class, () -> send(session(there), reply, "m")));
        Thread.sleep(1500); // until the catalogue has lost it too
        fails(TransactionRolledBackException.class, session::commit);
        check(next(consumer).getJMSRedelivered(), "not marked as redelivered");
        send(session, second, "done");
        session.commit();
        drain(session(there), second, "done");
    }

    void whatIsAlwaysRolledBackIsDeadLettered() throws Exception {
        send(session(there), queue, "poison");
        var session = session(here, Session.SESSION_TRANSACTED);
        var consumer = session.createConsumer(queue, "colour = 'poison'");
        for (int count = 1; count <= 10; count++) {
            equal(next(consumer).getIntProperty("JMSXDeliveryCount"), count);
            session.rollback();
        }
        var dead = session.createConsumer(session.createQueue(name + "/$DeadLetterQueue"));
        send(session, second, text(dead));
        session.commit();
        expect(consumer);
        drain(session(there), second, "poison");
    }

    void beginATransaction() throws Exception {
        send(session(there), queue, "red");
        kept = connect(here, null);
        forget(kept);
        transacted = kept.createSession(Session.SESSION_TRANSACTED);
        next(transacted.createConsumer(queue));
        send(transacted, second, "1", "2", "3", "4");
        send(transacted, third, "undone");
    }

    void failToCommit() throws Exception {
        fails(JMSException.class, transacted::commit);
        kept.close();
        drain(session(there), queue, "red");
        drain(session(there), second);
    }

    void theGroupIsTheSession() throws Exception {
        var session = session(here);
        var message = session.createTextMessage("m");
        message.setStringProperty("JMSXGroupID", "group");
        session.createProducer(queue).send(message);
        same(browse(session, queue, "JMSXGroupID = 'group'"), "m");
    }

    void sendEveryType() throws Exception {
        var session = session(here);
        var bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {1, 2});
        var map = session.createMapMessage();
        map.setInt("a", 1);
        var stream = session.createStreamMessage();
        stream.writeInt(1);
        var text = session.createTextMessage("text");
        text.setJMSType("invoice");
        text.setJMSCorrelationID("order-1");
        text.setIntProperty("n", 7);
        var producer = session.createProducer(queue);
        for (var message : List.of(text, bytes, map, stream, session.createObjectMessage("object"))) {
            producer.send(message);
        }
    }

    void receiveEveryType() throws Exception {
        var consumer = session(here).createConsumer(second);
        var text = (TextMessage) next(consumer);
        equal(
            List.of(text.getText(), text.getJMSType(), text.getJMSCorrelationID(), text.getIntProperty("n")),
            List.of("text", "invoice", "order-1", 7));
        equal(((BytesMessage) next(consumer)).getBody(byte[].class), new byte[] {1, 2});
        equal(((ObjectMessage) next(consumer)).getObject(), Map.of("a", 1));
        equal(((ObjectMessage) next(consumer)).getObject(), List.of(1));
        equal(((ObjectMessage) next(consumer)).getObject(), "object");
    }

    void leaveTemporaryEntities() throws Exception {
        kept = connect(here, null);
        forget(kept);
        var session = kept.createSession();
        var message = session.createTextMessage(session.createTemporaryQueue().getQueueName());
        session.createConsumer(topic);
        session.createSharedConsumer(topic, name);
        session.createProducer(queue).send(message);
    }

    void theyHaveGone() throws Exception {
        kept.close();
        var session = session(there);
        var temporary = session.createQueue(text(session.createConsumer(queue)));
        soon(() -> fails(InvalidDestinationException.class, () -> send(session, temporary, "m")));
    }
}
