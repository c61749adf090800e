kind: dpone.recipe.v1
name: copy
version: 1.0.0
description: Copy one table of the shop.
parameters:
  table: {type: string, default: customers}
pipeline:
  processes:
    - name: ${table}
      source: {type: clickhouse, connection_ref: warehouse, table: {schema: shop, name: "${table}"}}
      sink:
        type: clickhouse
        connection_ref: warehouse
        table: {schema: analytics, name: "${table}"}
        strategy: {mode: full_refresh}
