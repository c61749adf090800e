SELECT id FROM analytics.orders WHERE status = 'paid'
