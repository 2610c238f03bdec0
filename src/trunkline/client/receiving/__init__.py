"""Receiving from several namespaces, and handing out each message once.

merged      the policy: receiving, settling and closing
failover    the same, but it reads the standby only when it must
source      one namespace: its link, its health and what it has fetched
copies      which of the fetched copies wait, and which may be handed out
keys        what makes two messages copies of each other
seen        the durable record of keys, which competing consumers share
deferrals   which namespace has a deferred message
session     one session, held in several namespaces
"""
