import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/**
 * A NameNode and a DataNode on loopback, until standard input closes. Prints the port once ready.
 * Arguments: a folder for their data, then any pairs of a local folder and a path to copy it to.
 */
public class MiniDfs {
  public static void main(String[] arguments) throws Exception {
    Configuration settings = new Configuration();
    // Small, so that a test's files span blocks.
    settings.setLong("dfs.blocksize", 1 << 20);
    settings.setInt("dfs.replication", 1);
    MiniDFSCluster cluster = new MiniDFSCluster.Builder(settings, new File(arguments[0])).build();
    cluster.waitActive();
    for (int i = 1; i < arguments.length; i += 2) {
      cluster.getFileSystem().copyFromLocalFile(new Path(arguments[i]), new Path(arguments[i + 1]));
    }
    System.out.println("port " + cluster.getNameNodePort());
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
