"""The names that both ends use on `$cbs` and `$management`, and when they attach a link."""

from typing import Final

from trunkline.servicebus.dotnet_values import EPOCH_TICKS, TICKS_PER_MS

CBS_NODE: Final = "$cbs"
MANAGEMENT_NODE: Final = "$management"

# Application properties of a request.
OPERATION: Final = "operation"
SERVER_TIMEOUT: Final = "com.microsoft:server-timeout"
ASSOCIATED_LINK: Final = "associated-link-name"

# Application properties of a reply. The two nodes spell them differently.
STATUS_CODE: Final = "statusCode"
STATUS_DESCRIPTION: Final = "statusDescription"
ERROR_CONDITION: Final = "errorCondition"
CBS_STATUS_CODE: Final = "status-code"
CBS_STATUS_DESCRIPTION: Final = "status-description"
CBS_ERROR_CONDITION: Final = "error-condition"

PUT_TOKEN: Final = "put-token"
SAS_TOKEN_TYPE: Final = "servicebus.windows.net:sastoken"
JWT_TOKEN_TYPE: Final = "jwt"

RENEW_LOCK: Final = "com.microsoft:renew-lock"
PEEK: Final = "com.microsoft:peek-message"
SCHEDULE: Final = "com.microsoft:schedule-message"
CANCEL_SCHEDULED: Final = "com.microsoft:cancel-scheduled-message"
RECEIVE_BY_SEQUENCE_NUMBER: Final = "com.microsoft:receive-by-sequence-number"
UPDATE_DISPOSITION: Final = "com.microsoft:update-disposition"
RENEW_SESSION_LOCK: Final = "com.microsoft:renew-session-lock"
GET_SESSION_STATE: Final = "com.microsoft:get-session-state"
SET_SESSION_STATE: Final = "com.microsoft:set-session-state"
GET_SESSIONS: Final = "com.microsoft:get-message-sessions"
BATCH_DELETE: Final = "com.microsoft:batch-delete-messages"
ADD_RULE: Final = "com.microsoft:add-rule"
REMOVE_RULE: Final = "com.microsoft:remove-rule"
ENUMERATE_RULES: Final = "com.microsoft:enumerate-rules"

# As the `last-updated-time` of GET_SESSIONS, the year 10000 asks for every session in use.
ALL_SESSIONS_MS: Final = 253_402_300_800_000

# The key of a source filter, and properties of links.
SESSION_FILTER: Final = "com.microsoft:session-filter"
SESSION_LOCKED_UNTIL: Final = "com.microsoft:locked-until-utc"
LINK_TIMEOUT: Final = "com.microsoft:timeout"
BATCH_SIZE_MAX: Final = "com.microsoft:max-message-batch-size"
TRANSFER_DESTINATION: Final = "com.microsoft:transfer-destination-address"

# The message format of a transfer whose data sections are each a whole message.
BATCH_FORMAT: Final = 0x80013700
# The condition of a `rejected` outcome that asks for dead-lettering.
DEAD_LETTER_CONDITION: Final = "com.microsoft:dead-letter"


def ticks_from_ms(time_ms: int) -> int:
    return time_ms * TICKS_PER_MS + EPOCH_TICKS


def ms_from_ticks(ticks: int) -> int:
    return (ticks - EPOCH_TICKS) // TICKS_PER_MS
