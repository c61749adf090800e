kind: dpone.test.v1
name: unknown_status_is_rejected
pipeline: orders
process: orders
input: {fixture: fixtures/orders.csv}
expect: {rows: 1, rejected_rows: 1}
