"""The HTTP/1.1 client that calls providers.

aiohttp's own costs too much CPU for that. So aiohttp only opens the connections here, and llhttp reads the replies.
"""
