kind: dpone.batch.v1
metadata: {id: erp}
naming: {sink_dataset: "{{ layer }}_{{ src_schema }}", sink_table: "{{ src_table | lower }}"}
defaults:
  source: {type: mssql, connection_ref: erp, options: {incremental_column: ModifiedAt}}
  sink:
    type: clickhouse
    connection_ref: warehouse
    strategy: {mode: incremental_merge, unique_key: Id}
schemas:
  dbo:
    tables:
      - Invoices
      - table: Regions
        id: regions
        overrides:
          source: {options: {incremental_column: null}}
          sink: {strategy: {mode: full_refresh}}
