schema: dpone.columns.v1
tables:
  shop.orders: {id: Int64, status: String, updated_at: "DateTime('UTC')"}
