import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;

/** Plays one scenario for each line that it reads, since a JVM is slow to start. */
public class Runner {
    public static void main(String[] arguments) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" "), called = words[0].split("\\.");
            var type = Class.forName(called[0]);
            try (var scenario = (Scenario) type.getDeclaredConstructor().newInstance()) {
                scenario.set(words);
                type.getDeclaredMethod(called[1]).invoke(scenario);
            } catch (InvocationTargetException failure) {
                failure.getCause().printStackTrace(System.out);
                System.out.println("=failed");
                continue;
            }
            System.out.println("=passed");
        }
        System.exit(0);
    }
}
