kind: dpone.flow-fragment.v1
processes:
  - name: events
    source: {type: file, path: events_*.csv}
    sink:
      type: clickhouse
      connection_ref: warehouse
      table: {schema: analytics, name: events}
      strategy: {mode: incremental_append}
      contract: events.odcs.yaml
