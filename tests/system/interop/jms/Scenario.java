import jakarta.jms.*;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;

/** A scenario finds three empty queues and a topic, and leaves the queues empty. */
class Scenario implements AutoCloseable {
    interface Action {
        void run() throws Exception;
    }

    static final long PATIENCE_MS = 20_000;

    String name, here, there; // the last two are URLs: in a cluster, of different nodes
    Queue queue, second, third;
    Topic topic;
    private boolean keepsOrder; // partitions do not
    private String user, password;
    private final List<Connection> connections = new ArrayList<>();

    void set(String[] words) {
        name = words[1];
        here = words[2];
        there = words[3];
        keepsOrder = Boolean.parseBoolean(words[4]);
        user = words[5];
        password = words[6];
        queue = new JmsQueue(name);
        second = new JmsQueue(name + "-second");
        third = new JmsQueue(name + "-third");
        topic = new JmsTopic(name + "-topic");
    }

    @Override
    public void close() throws JMSException {
        for (var connection : connections) {
            connection.close();
        }
    }

    Connection connect(String url, String clientId) throws JMSException {
        var factory = new JmsConnectionFactory(user, password, url);
        factory.setRequestTimeout(PATIENCE_MS);
        factory.setSendTimeout(PATIENCE_MS);
        var connection = factory.createConnection();
        connections.add(connection);
        if (clientId != null) {
            connection.setClientID(clientId);
        }
        connection.start();
        return connection;
    }

    void forget(Connection connection) {
        connections.remove(connection);
    }

    Session session(String url) throws JMSException {
        return session(url, Session.AUTO_ACKNOWLEDGE);
    }

    Session session(String url, int mode) throws JMSException {
        return connect(url, null).createSession(mode);
    }

    /** Each message has its text in the property "colour" too. */
    static void send(Session session, Destination to, String... colours) throws JMSException {
        try (var producer = session.createProducer(to)) {
            for (String colour : colours) {
                var message = session.createTextMessage(colour);
                message.setStringProperty("colour", colour);
                producer.send(message);
            }
        }
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        var message = consumer.receive(PATIENCE_MS);
        check(message != null, "no message arrived");
        return message;
    }

    static String text(MessageConsumer consumer) throws JMSException {
        return next(consumer).getBody(String.class);
    }

    /** These arrive, and no more. Returns the last of them. */
    Message expect(MessageConsumer consumer, String... texts) throws JMSException {
        var got = new ArrayList<String>();
        Message last = null;
        while (got.size() < texts.length) {
            last = next(consumer);
            got.add(last.getBody(String.class));
        }
        for (Message more; (more = consumer.receiveNoWait()) != null; ) {
            got.add(more.getBody(String.class));
        }
        same(got, texts);
        return last;
    }

    void drain(Session session, Queue from, String... texts) throws JMSException {
        try (var consumer = session.createConsumer(from)) {
            expect(consumer, texts);
        }
    }

    static List<String> browse(Session session, Queue from, String selector) throws JMSException {
        var texts = new ArrayList<String>();
        try (var browser = session.createBrowser(from, selector)) {
            for (var each = browser.getEnumeration(); each.hasMoreElements(); ) {
                texts.add(((Message) each.nextElement()).getBody(String.class));
            }
        }
        return texts;
    }

    void same(List<String> got, String... texts) {
        var want = new ArrayList<>(List.of(texts));
        if (!keepsOrder) {
            Collections.sort(got);
            Collections.sort(want);
        }
        equal(got, want);
    }

    static void check(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }

    static void equal(Object got, Object want) {
        check(Objects.deepEquals(got, want), "got " + got + ", want " + want);
    }

    static void fails(Class<? extends Exception> type, Action action) throws Exception {
        try {
            action.run();
        } catch (Exception error) {
            if (type.isInstance(error)) {
                return;
            }
            throw error;
        }
        throw new AssertionError("succeeded, but want " + type.getSimpleName());
    }

    /** For what another node learns a little later. */
    static void soon(Action action) throws Exception {
        for (long end = System.currentTimeMillis() + PATIENCE_MS; ; Thread.sleep(50)) {
            try {
                action.run();
                return;
            } catch (JMSException | AssertionError error) {
                if (System.currentTimeMillis() > end) {
                    throw error;
                }
            }
        }
    }
}
