"""The HTTP/1.1 client that calls providers.

aiohttp's own client takes a seventh of a small call's CPU, and a third of a stream's. So aiohttp only opens the
connections here (DNS, TLS and HTTP proxies), and llhttp reads the replies.
"""
