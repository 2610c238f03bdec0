import com.azure.servicebus.jms.ServiceBusJmsConnectionFactory;
import com.azure.servicebus.jms.ServiceBusJmsConnectionFactorySettings;
import java.util.concurrent.TimeUnit;
import org.springframework.boot.SpringApplication;
import org.springframework.jms.core.JmsMessagingTemplate;
import org.springframework.jms.core.JmsTemplate;
import shop.Shop;

/** Microsoft's libraries, given only a connection string in `here`. They find no entities. */
class Microsoft extends Scenario {
    void library() throws Exception {
        var factory = new ServiceBusJmsConnectionFactory(here, new ServiceBusJmsConnectionFactorySettings());
        try (var context = factory.createContext()) {
            var made = context.createQueue("made");
            context.createProducer().setProperty("colour", "red").send(made, "m");
            equal(context.createConsumer(made, "colour = 'red'").receiveBody(String.class, PATIENCE_MS), "m");
            var events = context.createTopic("events");
            var subscriber = context.createSharedDurableConsumer(events, "audit");
            context.createProducer().send(events, "e");
            equal(subscriber.receiveBody(String.class, PATIENCE_MS), "e");
        }
    }

    void spring() throws Exception {
        spring("premium");
        spring("standard"); // which needs the entities that the first has made
    }

    private void spring(String tier) throws Exception {
        try (var application = SpringApplication.run(
            Shop.class,
            "--spring.jms.servicebus.connection-string=" + here,
            "--spring.jms.servicebus.pricing-tier=" + tier,
            "--spring.jms.servicebus.topic-client-id=shop-1",
            "--spring.main.banner-mode=off",
            "--logging.level.root=error")) {
            var template = application.getBean(JmsTemplate.class);
            template.setReceiveTimeout(PATIENCE_MS);
            template.convertAndSend("orders", "tea");
            equal(template.receiveAndConvert("invoices"), "invoice for tea");
            var asking = new JmsMessagingTemplate(template);
            for (String item : new String[] {"tea", "milk"}) {
                equal(asking.convertSendAndReceive("prices", item, String.class), item + " costs 3");
            }
            var heard = application.getBean(Shop.class).heard;
            template.setPubSubDomain(true);
            soon(() -> { // until the listener has subscribed
                template.convertAndSend("news", "open");
                equal(heard.poll(200, TimeUnit.MILLISECONDS), "open");
            });
        }
    }
}
