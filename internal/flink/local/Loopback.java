import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Arrays;
import org.apache.beam.runners.flink.FlinkJobServerDriver;

/** Runs the main class named by its first argument, confined to loopback and to its parent's life. */
public final class Loopback {
  public static void main(String[] args) throws Exception {
    // Beam's servers listen on the wildcard address whatever host they are given, and the job
    // server runs any command that a job names. So make the JVM's one wildcard mean loopback.
    Field holder = InetAddress.class.getDeclaredField("holder");
    holder.setAccessible(true);
    Object wildcard = holder.get(new InetSocketAddress(0).getAddress());
    Field address = wildcard.getClass().getDeclaredField("address");
    address.setAccessible(true);
    address.setInt(wildcard, 0x7f000001);
    if (!new InetSocketAddress(0).getAddress().isLoopbackAddress()) {
      throw new IllegalStateException("this JVM cannot be confined to loopback");
    }

    Thread orphaned = new Thread(() -> {
      try {
        System.in.readAllBytes();
      } catch (java.io.IOException e) {
        // A broken pipe says the same as its end: the parent has gone.
      }
      Runtime.getRuntime().halt(1);
    });
    orphaned.setDaemon(true);
    orphaned.start();

    Class.forName(args[0])
        .getMethod("main", String[].class)
        .invoke(null, (Object) Arrays.copyOfRange(args, 1, args.length));
  }
}

/** Beam's job server. Its own main class needs Google Cloud's libraries, to set one option. */
final class JobServer {
  public static void main(String[] args) {
    FlinkJobServerDriver.fromParams(args).run();
  }
}
