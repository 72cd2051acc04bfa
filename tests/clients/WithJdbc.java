import java.math.BigDecimal;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.StringJoiner;

/** The SQL port through the JDBC driver. Usage: WithJdbc.java URL PASSWORD */
class WithJdbc {
  static void expect(Object got, Object expected) {
    if (!expected.equals(got)) throw new AssertionError(got + " is not " + expected);
  }

  static String text(ResultSet rows, String... columns) throws SQLException {
    var text = new StringJoiner(" ");
    while (rows.next()) for (var column : columns) text.add(String.valueOf(rows.getObject(column)));
    return text.toString();
  }

  public static void main(String[] arguments) throws SQLException {
    try (var connection = DriverManager.getConnection(arguments[0], "decant", arguments[1])) {
      var query = connection.prepareStatement("select * from dw.sales where id = ? and amount = ? and day = ?");
      // After five times, the driver prepares it and asks for binary results.
      for (int round = 0; round < 8; round++) {
        query.setInt(1, 5);
        query.setBigDecimal(2, new BigDecimal("1.25"));
        query.setDate(3, Date.valueOf("2024-01-06"));
        expect(text(query.executeQuery(), "id", "amount", "day", "name"), "5 1.25 2024-01-06 item 5");
      }

      var catalog = connection.getMetaData();
      expect(text(catalog.getTables(null, null, "%", new String[] {"TABLE"}), "TABLE_SCHEM", "TABLE_NAME"),
          "dw sales public t");
      expect(text(catalog.getColumns(null, "dw", "sales", "%"), "COLUMN_NAME", "TYPE_NAME"),
          "id int4 amount numeric day date name text");
      expect(text(catalog.getSchemas(), "TABLE_SCHEM"), "dw public");

      connection.setAutoCommit(false);
      var cursor = connection.createStatement();
      cursor.setFetchSize(100);
      int count = 0;
      for (var rows = cursor.executeQuery("select id from dw.sales order by id"); rows.next(); ) {
        expect(rows.getInt(1), ++count);
        if (count == 150) expect(text(query.executeQuery(), "id"), "5");
      }
      expect(count, 5000);

      cursor.setQueryTimeout(1);
      try {
        cursor.executeQuery("select count(*) from range(1000000000000) a where a.range % 7 = 9");
        throw new AssertionError("it was not cancelled");
      } catch (SQLException cancelled) {
        expect(cancelled.getSQLState(), "57014");
      }
      connection.rollback();
      expect(connection.isValid(5), true);
    }
    System.out.println("all passed");
  }
}
