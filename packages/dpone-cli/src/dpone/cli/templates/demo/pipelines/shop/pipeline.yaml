# yaml-language-server: $schema=../../.schemas/flow.schema.json
kind: dpone.flow.v1
metadata: {id: shop, domain: sales}
schedule: {cron: "0 3 * * *"}
processes:
  - name: customers
    source: {type: file, path: data/customers.csv}
    sink:
      type: clickhouse
      connection_ref: clickhouse_dev
      table: {schema: shop, name: customers}
      strategy: {mode: full_refresh}
    quality:
      gates:
        - {type: unique, column: id}

  # A mirror: after each run the table has exactly the rows that the files have.
  # The shop exports a day's file again when its orders change or are deleted.
  - name: orders
    source: {type: file, path: data/orders_*.csv}
    sink:
      type: clickhouse
      connection_ref: clickhouse_dev
      table: {schema: shop, name: orders}
      strategy: {mode: incremental_merge, unique_key: id, delete_missing: true}
      options:
        column_types: {amount: "Decimal(18, 2)"}
        hooks:
          post_hook: [{id: daily, sql_file: daily.sql}]
    quality:
      gates:
        - {type: not_null, column: customer_id}
        - {type: accepted_values, column: status, values: [placed, paid, refunded]}
