kind: dpone.recipe.v1
name: mssql-to-clickhouse-incremental
version: 1.0.0
description: Merge the changed rows of a SQL Server table.

parameters:
  source_connection:
    description: The SQL Server connection to read from.
    type: string
    minLength: 1
    default: mssql_dev
  source_schema:
    description: The schema of the source table.
    type: string
    minLength: 1
    default: dbo
  source_table:
    description: The table to read.
    type: string
    minLength: 1
    default: orders
  unique_key:
    description: The column that identifies a row.
    type: string
    minLength: 1
    default: id
  changes:
    description: With `log`, only changed rows are read, after `dpone changes setup`.
    type: [string, "null"]
    enum: [log, null]
    default: null
  incremental_column:
    description: A rowversion, or another cursor that every update must move.
    type: [string, "null"]
    minLength: 1
    default: null
  sink_connection:
    description: The ClickHouse connection to load into.
    type: string
    minLength: 1
    default: clickhouse_dev
  sink_schema:
    description: The database of the target, which is named after the pipeline.
    type: string
    minLength: 1
    default: analytics

pipeline:
  schedule: {cron: "0 3 * * *"}
  processes:
    - name: ${id}
      source:
        type: mssql
        connection_ref: ${source_connection}
        table: {schema: "${source_schema}", name: "${source_table}"}
        options:
          changes: ${changes}
          incremental_column: ${incremental_column}
      sink:
        type: clickhouse
        connection_ref: ${sink_connection}
        table: {schema: "${sink_schema}", name: "${id}"}
        strategy: {mode: incremental_merge, unique_key: "${unique_key}"}

files:
  tests/${id}.test.yaml:
    kind: dpone.test.v1
    name: changed_rows_are_merged
    pipeline: ${id}
    input:
      fixture: fixtures/${id}/source.jsonl
      initial_target: {fixture: "fixtures/${id}/before.jsonl"}
    expect:
      rows: 3
      output_fixture: fixtures/${id}/expected.jsonl
  tests/fixtures/${id}/before.jsonl:
    - {"${unique_key}": 1, note: kept, "${incremental_column}": "2025-03-01 09:00:00"}
    - {"${unique_key}": 2, note: old, "${incremental_column}": "2025-03-01 09:00:00"}
  tests/fixtures/${id}/source.jsonl:
    - {"${unique_key}": 2, note: changed, "${incremental_column}": "2025-03-02 09:00:00"}
    - {"${unique_key}": 3, note: new, "${incremental_column}": "2025-03-02 09:00:00"}
  tests/fixtures/${id}/expected.jsonl:
    - {"${unique_key}": 1, note: kept, "${incremental_column}": "2025-03-01 09:00:00"}
    - {"${unique_key}": 2, note: changed, "${incremental_column}": "2025-03-02 09:00:00"}
    - {"${unique_key}": 3, note: new, "${incremental_column}": "2025-03-02 09:00:00"}
