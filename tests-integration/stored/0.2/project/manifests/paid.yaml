source:
  type: clickhouse
  connection_ref: warehouse
  options:
    query: {mode: sql_file, sql_file: paid.sql}
    hooks:
      pre_hook:
        - {id: ping, sql: SELECT 1}
sink:
  type: clickhouse
  connection_ref: warehouse
  table: {schema: marts, name: paid}
  strategy: {mode: full_refresh}
