package shop;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.messaging.handler.annotation.SendTo;

/** A Spring Boot application as one would write it for Azure. */
@SpringBootApplication
public class Shop {
    public final BlockingQueue<String> heard = new LinkedBlockingQueue<>();
    private boolean hasFailed;

    @JmsListener(destination = "orders", selector = "JMSType IS NULL")
    @SendTo("invoices")
    public String order(String item) {
        if (!hasFailed) {
            hasFailed = true;
            throw new IllegalStateException("on purpose");
        }
        return "invoice for " + item;
    }

    @JmsListener(destination = "prices")
    public String price(String item) {
        return item + " costs 3";
    }

    @JmsListener(destination = "news", subscription = "shop", containerFactory = "topicJmsListenerContainerFactory")
    public void news(String text) {
        heard.add(text);
    }
}
