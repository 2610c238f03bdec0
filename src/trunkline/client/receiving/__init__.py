"""Receiving from several namespaces, and handing out each message once.

merged       the policy: receiving, settling and closing
failover     the same, but it reads the standby only when it must
upstream     one namespace: its link, its health, its session, and what it has fetched or deferred
duplicates   what makes messages copies of each other, and which copy may be handed out
seen         the durable record of keys, which competing consumers share
"""
