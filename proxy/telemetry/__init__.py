"""What the proxy tells the outside about its calls: metrics, the log, spans and the webhook."""
