kind: dpone.flow.v1
authoring: {mode: flow, source: pipelines/orders/pipeline.yaml}
metadata: {id: orders, domain: sales, owner: data-team, tags: [nightly]}
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
processes:
  - name: orders
    source:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: shop, name: orders}
      options: {incremental_column: updated_at, lookback: 15m}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: analytics, name: orders}
      strategy: {mode: incremental_merge, unique_key: id}
      options:
        dlq: {enabled: true, max_records_per_run: 10}
    quality:
      gates:
        - {type: accepted_values, column: status, values: [placed, paid]}
