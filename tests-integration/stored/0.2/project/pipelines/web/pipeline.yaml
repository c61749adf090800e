kind: dpone.flow.v1
metadata: {id: web}
schedule: {cron: "0 4 * * *"}
verify: {cron: "0 5 * * 0", allow_extra: true, exclude: [visits]}
processes:
  - name: sales
    description: One row per sale.
    source:
      type: postgres
      connection_ref: site
      table: {schema: public, name: sales}
      options: {changes: log}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: web, name: sales}
      strategy: {mode: incremental_merge, unique_key: id, delete_missing: true}
      options:
        order_by: [day, id]
        ttl: day + INTERVAL 100 YEAR
        codecs: {amount: ZSTD(3)}
        indexes: {by_amount: amount TYPE minmax}
        settings: {index_granularity: 4096}
        hooks:
          post_hook: [{id: daily, sql_file: daily.sql}]
    quality:
      gates:
        - {type: max_shrink, percent: 50}
  - name: members
    source: {type: file, connection_ref: lake, path: members.csv}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: web, name: members}
      strategy: {mode: scd2, unique_key: id, delete_missing: true}
      options:
        column_names: snake_case
        rename: {EMail: email}
        mask: {email: hash}
  - name: visits
    source:
      type: file
      connection_ref: lake
      path: "{interval_start:%Y}/*.csv"
      options: {keep_totals: true, on_rewrite: replace, allow_gaps: true}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: web, name: visits}
      strategy: {mode: incremental_append}
  - name: prices
    source: {type: file, connection_ref: lake, path: prices_*.csv, options: {on_late_file: merge}}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: web, name: prices}
      strategy: {mode: incremental_merge, unique_key: id}
  - name: takings
    source:
      type: clickhouse
      connection_ref: warehouse
      options:
        query:
          mode: inline
          sql: SELECT day, {{ in_cents('sum(total)') }} AS cents FROM web.daily GROUP BY day
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: web, name: takings}
      strategy: {mode: view}
