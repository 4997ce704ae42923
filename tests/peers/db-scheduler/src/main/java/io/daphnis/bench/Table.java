package io.daphnis.bench;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.Instant;
import javax.sql.DataSource;

/** The table that db-scheduler expects its user to create. */
final class Table {
    // The documented index on priority is left out, because priorities are off and it would slow every update.
    private static final String SCHEMA = """
            CREATE TABLE scheduled_tasks (
                task_name            text        NOT NULL,
                task_instance        text        NOT NULL,
                execution_time       timestamptz NOT NULL,
                version              bigint      NOT NULL,
                picked               boolean     NOT NULL,
                picked_by            text,
                last_heartbeat       timestamptz,
                last_success         timestamptz,
                last_failure         timestamptz,
                consecutive_failures integer,
                priority             smallint,
                task_data            bytea,
                PRIMARY KEY (task_name, task_instance)
            );
            CREATE INDEX ON scheduled_tasks (execution_time);
            CREATE INDEX ON scheduled_tasks (last_heartbeat)
            """;

    private static final String UNITS = """
            INSERT INTO scheduled_tasks (task_name, task_instance, execution_time, version, picked)
            SELECT ?, unit::text, ?, 1, false FROM generate_series(0, ? - 1) AS unit
            """;

    private Table() {}

    /** Creates the table and the units in one transaction, so a table that exists is complete. */
    static void createIfAbsent(DataSource database, String task, int units, Instant firstDue) throws SQLException {
        try (Connection connection = database.getConnection();
                Statement statement = connection.createStatement()) {
            if (exists(statement)) {
                return;
            }
            connection.setAutoCommit(false);
            statement.execute(SCHEMA);
            try (PreparedStatement insert = connection.prepareStatement(UNITS)) {
                insert.setString(1, task);
                insert.setTimestamp(2, Timestamp.from(firstDue));
                insert.setInt(3, units);
                insert.executeUpdate();
            }
            // The planner would otherwise have no statistics until autovacuum first came round.
            statement.execute("ANALYZE scheduled_tasks");
            connection.commit();
        }
    }

    private static boolean exists(Statement statement) throws SQLException {
        try (ResultSet found = statement.executeQuery("SELECT 1 WHERE to_regclass('scheduled_tasks') IS NOT NULL")) {
            return found.next();
        }
    }
}
