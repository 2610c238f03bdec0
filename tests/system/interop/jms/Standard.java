import jakarta.jms.*;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

/** What any JMS provider must do, through Qpid JMS. */
class Standard extends Scenario {
    private static final String NO_PREFETCH = "?jms.prefetchPolicy.all=0";

    void browsers() throws Exception {
        var session = session(here);
        same(browse(session, queue, null));
        send(session(there), queue, "red", "blue", "red");
        same(browse(session, queue, null), "red", "blue", "red");
        same(browse(session, queue, "colour = 'red'"), "red", "red");
        same(browse(session, queue, "colour = 'pink'"));
        var last = expect(session.createConsumer(queue), "red", "blue", "red");
        check(!last.getJMSRedelivered(), "browsing counted as a delivery");
    }

    void aBrowserGoesBeyondItsPrefetch() throws Exception {
        var texts = IntStream.range(0, 45).mapToObj(n -> "" + n).toArray(String[]::new);
        var session = session(here + "?jms.prefetchPolicy.all=4");
        send(session, queue, texts);
        same(browse(session, queue, null), texts);
        drain(session, queue, texts);
    }

    void selectors() throws Exception {
        var session = session(here);
        send(session(there), queue, "blue", "red", "green", "red");
        var reds = session.createConsumer(queue, "colour = 'red'");
        expect(reds, "red", "red");
        send(session, queue, "pink", "red");
        expect(reds, "red");
        drain(session, queue, "blue", "green", "pink");
    }

    void aSelectorSeesWhatComesBackBehindIt() throws Exception {
        var holder = session(there + NO_PREFETCH, Session.CLIENT_ACKNOWLEDGE);
        send(holder, queue, "red");
        next(holder.createConsumer(queue));
        var reds = session(here).createConsumer(queue, "colour = 'red'");
        expect(reds);
        holder.close();
        expect(reds, "red");
    }

    void theSelectorDialect() throws Exception {
        var session = session(here);
        var message = session.createTextMessage("m");
        message.setJMSCorrelationID("order-1");
        message.setJMSType("invoice");
        message.setIntProperty("n", 7);
        message.setDoubleProperty("price", 2.5);
        message.setBooleanProperty("urgent", true);
        message.setStringProperty("code", "a_b'c");
        session.createProducer(queue).send(message, DeliveryMode.PERSISTENT, 8, 0);
        var matching = List.of(
            "JMSCorrelationID = 'order-1' AND JMSType = 'invoice'",
            "JMSPriority > 7 and JMSDeliveryMode = 'PERSISTENT'",
            "JMSMessageID = '" + message.getJMSMessageID() + "'",
            "JMSTimestamp = " + message.getJMSTimestamp(),
            "n BETWEEN 5 AND 7 AND n * price = 17.5",
            "urgent AND missing IS NULL",
            "code LIKE 'a!_b''_' ESCAPE '!'",
            "code NOT IN ('x', 'y') OR missing = 1");
        for (String selector : matching) {
            check(browse(session, queue, selector).size() == 1, "no match for " + selector);
        }
        for (String selector : List.of("N = 7", "NOT (missing = 1)", "n = '7'", "n NOT BETWEEN 5 AND 7")) {
            check(browse(session, queue, selector).isEmpty(), "a match for " + selector);
        }
        fails(InvalidSelectorException.class, () -> session.createConsumer(queue, "colour = = 1"));
        drain(session, queue, "m");
    }

    void requestAndReply() throws Exception {
        var server = session(there);
        var replies = server.createProducer(null);
        server.createConsumer(queue).setMessageListener(request -> {
            try {
                replies.send(request.getJMSReplyTo(), server.createTextMessage("re: " + request.getBody(String.class)));
            } catch (JMSException error) {
                error.printStackTrace(System.out);
            }
        });
        var session = session(here);
        var requests = session.createProducer(queue);
        for (int n = 0; n < 20; n++) {
            var replyTo = session.createTemporaryQueue();
            var request = session.createTextMessage("" + n);
            request.setJMSReplyTo(replyTo);
            requests.send(request);
            try (var consumer = session.createConsumer(replyTo)) {
                equal(text(consumer), "re: " + n);
            }
            replyTo.delete();
        }
    }

    void temporaryTopics() throws Exception {
        var session = session(here);
        var temporary = session.createTemporaryTopic();
        var all = session.createConsumer(temporary);
        var reds = session.createConsumer(temporary, "colour = 'red'");
        send(session(there), temporary, "red", "blue");
        expect(all, "red", "blue");
        expect(reds, "red");
    }

    void nonDurableSubscribers() throws Exception {
        var publisher = session(there);
        var session = session(here);
        send(publisher, topic, "early");
        var all = session.createConsumer(topic);
        var reds = session.createConsumer(topic, "colour = 'red'");
        var others = session.createConsumer(topic, null, true);
        send(publisher, topic, "red", "blue");
        expect(all, "red", "blue");
        expect(reds, "red");
        expect(others, "red", "blue");
        send(session, topic, "own");
        expect(all, "own");
        expect(others);
    }

    void aDurableSubscriber() throws Exception {
        var publisher = session(there);
        var first = connect(here, name);
        first.createSession().createDurableConsumer(topic, "my reds", "colour = 'red'", false);
        first.close();
        send(publisher, topic, "red", "blue");
        var session = connect(there, name).createSession();
        try (var consumer = session.createDurableConsumer(topic, "my reds", "colour = 'red'", false)) {
            expect(consumer, "red");
            fails(JMSException.class, () -> session.unsubscribe("my reds"));
        }
        send(publisher, topic, "red");
        try (var changed = session.createDurableConsumer(topic, "my reds", "colour <> 'pink'", false)) {
            send(publisher, topic, "blue");
            expect(changed, "blue");
        }
        send(publisher, topic, "lost");
        session.unsubscribe("my reds");
        fails(InvalidDestinationException.class, () -> session.unsubscribe("my reds"));
        session.createDurableConsumer(topic, "my reds", "colour <> 'pink'", false).close();
        try (var anew = session.createDurableConsumer(topic, "my reds", "colour <> 'pink'", false)) {
            expect(anew);
        }
        session.unsubscribe("my reds");
    }

    void sharedSubscribers() throws Exception {
        var publisher = session(here);
        var one = session(here + NO_PREFETCH).createSharedConsumer(topic, name);
        var other = session(there + NO_PREFETCH).createSharedConsumer(topic, name);
        send(publisher, topic, "1", "2", "3");
        var got = new ArrayList<>(List.of(text(one), text(other)));
        one.close();
        got.add(text(other));
        same(got, "1", "2", "3");
        expect(other);
        send(publisher, topic, "lost");
        other.close();
        expect(publisher.createSharedConsumer(topic, name));
    }

    void sharedDurableSubscribers() throws Exception {
        var publisher = session(here);
        publisher.createSharedDurableConsumer(topic, name).close();
        send(publisher, topic, "1", "2");
        var one = session(here + NO_PREFETCH).createSharedDurableConsumer(topic, name);
        var other = session(there + NO_PREFETCH).createSharedDurableConsumer(topic, name);
        same(new ArrayList<>(List.of(text(one), text(other))), "1", "2");
        fails(JMSException.class, () -> publisher.createSharedDurableConsumer(topic, name, "a = 1"));
        one.close();
        other.close();
        soon(() -> publisher.unsubscribe(name));
        fails(InvalidDestinationException.class, () -> publisher.unsubscribe(name));
    }

    void anAnonymousProducer() throws Exception {
        var session = session(here);
        var subscriber = session(there).createConsumer(topic);
        var producer = session.createProducer(null);
        for (var to : List.of(queue, second, topic)) {
            producer.send(to, session.createTextMessage(to.toString()));
        }
        drain(session, queue, queue.toString());
        drain(session, second, second.toString());
        expect(subscriber, topic.toString());
    }

    void deliveryDelay() throws Exception {
        var session = session(here);
        var producer = session.createProducer(queue);
        producer.setDeliveryDelay(700);
        var sent = session.createTextMessage("late");
        producer.send(sent);
        var got = next(session(there).createConsumer(queue, "colour IS NULL"));
        check(System.currentTimeMillis() >= sent.getJMSDeliveryTime(), "it came early");
        equal(got.getJMSDeliveryTime(), sent.getJMSDeliveryTime());
    }

    void messageTypes() throws Exception {
        var session = session(here);
        var producer = session.createProducer(queue);
        var consumer = session(there).createConsumer(queue);
        var text = session.createTextMessage("zażółć");
        text.setJMSReplyTo(topic);
        text.setStringProperty("JMSXGroupID", "group");
        producer.send(text, DeliveryMode.NON_PERSISTENT, 2, 0);
        var got = (TextMessage) next(consumer);
        equal(
            List.of(got.getText(), got.getJMSMessageID(), got.getJMSReplyTo(), got.getJMSDestination(),
                got.getJMSPriority(), got.getJMSDeliveryMode(), got.getJMSExpiration(),
                got.getJMSTimestamp(), got.getStringProperty("JMSXGroupID")),
            List.of("zażółć", text.getJMSMessageID(), topic, queue,
                2, DeliveryMode.NON_PERSISTENT, 0L, text.getJMSTimestamp(), "group"));
        var bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {1, 2});
        producer.send(bytes);
        equal(((BytesMessage) next(consumer)).getBody(byte[].class), new byte[] {1, 2});
        var map = session.createMapMessage();
        map.setShort("a", (short) 1);
        producer.send(map);
        equal(((MapMessage) next(consumer)).getBody(Map.class), Map.of("a", (short) 1));
        var stream = session.createStreamMessage();
        stream.writeChar('x');
        producer.send(stream);
        equal(((StreamMessage) next(consumer)).readChar(), 'x');
        producer.send(session.createObjectMessage(new ArrayList<>(List.of(1))));
        equal(((ObjectMessage) next(consumer)).getObject(), List.of(1));
        producer.send(session.createMessage());
        equal(next(consumer).getBody(Object.class), null);
    }

    void clientAcknowledgeAndRecover() throws Exception {
        var session = session(here, Session.CLIENT_ACKNOWLEDGE);
        send(session, queue, "red");
        var consumer = session.createConsumer(queue);
        delivery(next(consumer), 1);
        session.recover();
        delivery(next(consumer), 2);
        session.close();
        var again = next(session(there, Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
        check(again.getJMSRedelivered(), "not marked as redelivered");
        again.acknowledge();
    }

    void otherAcknowledgeModes() throws Exception {
        int noAcknowledge = 100, individual = 101; // Qpid's own
        for (int mode : List.of(Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, noAcknowledge)) {
            try (var session = session(here, mode)) {
                send(session, queue, "1", "2");
                drain(session, queue, "1", "2");
            }
        }
        String left;
        try (var session = session(here, individual)) {
            send(session, queue, "1", "2");
            var consumer = session.createConsumer(queue);
            left = text(consumer);
            next(consumer).acknowledge();
        }
        drain(session(there), queue, left);
    }

    void whatWasOnlyPrefetchedIsNotRedelivered() throws Exception {
        var session = session(here);
        send(session, queue, "1", "2");
        try (var consumer = session.createConsumer(queue)) {
            next(consumer);
            Thread.sleep(100);
        }
        delivery(next(session.createConsumer(queue)), 1);
    }

    void aTransactionSpansDestinations() throws Exception {
        var plain = session(there);
        var subscriber = plain.createConsumer(topic);
        send(plain, queue, "1", "2", "3");
        var session = session(here, Session.SESSION_TRANSACTED);
        var consumer = session.createConsumer(queue);
        var anonymous = session.createProducer(null);
        for (int attempt = 1; attempt <= 2; attempt++) {
            delivery(expect(consumer, "1", "2", "3"), attempt);
            send(session, second, "a", "b", "c");
            send(session, topic, "news");
            anonymous.send(third, session.createTextMessage("d"));
            same(browse(plain, second, null));
            if (attempt == 1) {
                session.rollback();
                expect(subscriber);
            }
        }
        session.commit();
        drain(plain, second, "a", "b", "c");
        drain(plain, third, "d");
        expect(subscriber, "news");
        expect(consumer);
    }

    void aTransactionReceivesFromSeveral() throws Exception {
        var plain = session(there);
        var session = session(here, Session.SESSION_TRANSACTED);
        var consumers = List.of(
            session.createConsumer(queue), session.createConsumer(second), session.createConsumer(topic));
        for (var to : List.of(queue, second, topic)) {
            send(plain, to, "m");
        }
        for (var end : List.<Action>of(session::rollback, session::commit)) {
            for (var consumer : consumers) {
                expect(consumer, "m");
            }
            end.run();
        }
        for (var consumer : consumers) {
            expect(consumer);
        }
    }

    void closingRollsBack() throws Exception {
        var plain = session(there);
        send(plain, queue, "red");
        var connection = connect(here, null);
        var session = connection.createSession(Session.SESSION_TRANSACTED);
        next(session.createConsumer(queue));
        send(session, second, "undone");
        connection.close();
        drain(plain, queue, "red");
        drain(plain, second);
    }

    void aListenerThatFailsGetsItAgain() throws Exception {
        var calls = new CountDownLatch(2);
        session(here).createConsumer(queue).setMessageListener(message -> {
            calls.countDown();
            if (calls.getCount() > 0) {
                throw new RuntimeException("on purpose");
            }
        });
        send(session(there), queue, "m");
        check(calls.await(PATIENCE_MS, TimeUnit.MILLISECONDS), "it did not come again");
    }

    private static void delivery(Message message, int count) throws JMSException {
        equal(
            List.of(message.getIntProperty("JMSXDeliveryCount"), message.getJMSRedelivered()),
            List.of(count, count > 1));
    }
}
