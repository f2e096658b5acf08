import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Prints what the JDBC driver makes of precis's answers, a line for each, for test_sql_postgres.py to judge. */
public class JdbcClient {
  static void print(String label, ResultSet rows, String... columns) throws SQLException {
    List<String> cells = new ArrayList<>();
    while (rows.next()) {
      for (String column : columns) cells.add(String.valueOf(rows.getObject(column)));
    }
    System.out.println(label + "=" + String.join("|", cells));
  }

  public static void main(String[] arguments) throws SQLException {
    try (Connection connection = DriverManager.getConnection(arguments[0])) {
      connection.createStatement().execute("SET precis.mode = strict");
      PreparedStatement served = connection.prepareStatement(arguments[1]);
      // From the fifth run on the driver names the statement, and then asks for binary values.
      Set<String> answers = new LinkedHashSet<>();
      for (int run = 0; run < 8; run++) {
        served.setTimestamp(1, Timestamp.valueOf("2024-05-02 00:00:00"));
        served.setString(2, "s1");
        ResultSet rows = served.executeQuery();
        rows.next();
        List<String> cells = new ArrayList<>();
        for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
          cells.add(rows.getObject(column).getClass().getSimpleName() + " " + rows.getObject(column));
        }
        answers.add(String.join("|", cells));
      }
      System.out.println("served=" + String.join(" or ", answers));
      print("execution", connection.createStatement().executeQuery("SHOW precis.execution"), "precis.execution");

      PreparedStatement echo = connection.prepareStatement("SELECT ? AS n, ? AS b, ? AS u, list_sum(?) AS l");
      echo.setBigDecimal(1, new BigDecimal("-12345.67890"));
      echo.setBoolean(2, true);
      echo.setObject(3, new UUID(1, 2));
      echo.setArray(4, connection.createArrayOf("int4", new Integer[] {1, 2, null}));
      print("echo", echo.executeQuery(), "n", "b", "u", "l");

      DatabaseMetaData about = connection.getMetaData();
      print("schemas", about.getSchemas(), "TABLE_SCHEM");
      print("tables", about.getTables(connection.getCatalog(), "main", "%", new String[] {"TABLE"}), "TABLE_NAME");
      print("columns", about.getColumns(null, null, "http", "%"), "COLUMN_NAME", "TYPE_NAME");
      print("keys", about.getPrimaryKeys(null, "main", "http"), "COLUMN_NAME");
      print("references", about.getImportedKeys(null, "main", "http"), "FKCOLUMN_NAME");
      print("indexes", about.getIndexInfo(null, "main", "http", false, true), "INDEX_NAME");
      System.out.println("types=" + about.getTypeInfo().next());
      System.out.println("keywords=" + about.getSQLKeywords().contains("abort"));
      System.out.println("state=" + connection.getSchema() + "|" + connection.isValid(60) + "|"
          + (connection.getTransactionIsolation() == Connection.TRANSACTION_READ_COMMITTED));

      connection.setAutoCommit(false);
      connection.setReadOnly(true);
      Statement paged = connection.createStatement();
      paged.setFetchSize(2);
      print("paged", paged.executeQuery("FROM range(5)"), "range");
      connection.commit();

      Statement endless = connection.createStatement();
      endless.setQueryTimeout(1);
      try {
        endless.executeQuery("SELECT sum(hash(i)) FROM range(1000000000000) r(i)");
      } catch (SQLException cancelled) {
        System.out.println("cancelled=" + cancelled.getSQLState());
      }
    }
  }
}
