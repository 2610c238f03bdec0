import com.azure.messaging.servicebus.ServiceBusConnectionStringProperties;
import com.azure.messaging.servicebus.ServiceBusMessage;
import java.util.List;
import java.util.Map;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Microsoft's SDK and Qpid JMS read each other's messages. The rest of JMS is in ../jms. */
class Jms extends Support {
    static void exchange(String name) throws Exception {
        var sender = newQueue(name);
        var login = ServiceBusConnectionStringProperties.parse(CONNECTION_STRING);
        var factory = new JmsConnectionFactory("amqp://localhost:" + Integer.getInteger("servicebus.port"));
        try (var context = factory.createContext(login.getSharedAccessKeyName(), login.getSharedAccessKey())) {
            var queue = context.createQueue(name);
            var stream = context.createStreamMessage();
            stream.writeInt(1);
            context.createProducer()
                .send(queue, "text")
                .send(queue, Map.of("a", 1))
                .send(queue, stream)
                .send(queue, "bytes".getBytes())
                .send(queue, context.createObjectMessage("object"));
            var receiver = receiver(bus, name);
            var got = receive(receiver, 5);
            got.forEach(receiver::complete);
            receiver.close();
            equal(got.get(0).getRawAmqpMessage().getBody().getValue(), "text");
            equal(got.get(1).getRawAmqpMessage().getBody().getValue(), Map.of("a", 1));
            equal(got.get(2).getRawAmqpMessage().getBody().getSequence(), List.of(1));
            equal(got.get(3).getBody().toString(), "bytes");
            equal(got.get(4).getContentType(), "application/x-java-serialized-object");

            sender.sendMessage(new ServiceBusMessage("answer").setContentType("text/plain"));
            equal(context.createConsumer(queue).receiveBody(String.class, PATIENCE.toMillis()), "answer");
        }
    }
}
