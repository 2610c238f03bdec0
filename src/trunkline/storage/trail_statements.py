"""The SQL of the audit trail that both databases share."""

SHARES = "SELECT share, sum(size) FROM audit GROUP BY share"
EXPIRE = "DELETE FROM audit WHERE time_ms < $1"
SHORTEN = """DELETE FROM audit WHERE share = $1 AND number <= (
    SELECT max(number) FROM (
        SELECT number, sum(size) OVER (ORDER BY number DESC) AS kept FROM audit WHERE share = $1
    ) AS newest WHERE kept > $2)"""


def read(columns: str, newest_first: bool) -> str:
    return f"""SELECT number, {columns} FROM audit
        WHERE number >= $1 AND number < $2 AND time_ms >= $3 AND time_ms < $4
        ORDER BY number {"DESC" if newest_first else ""} LIMIT $5"""
