//! The codes and phrases by which providers' errors are recognised.

use crate::ErrorClass;

/// Codes that mean one thing whatever the message and the status say, in lower case and without punctuation. A code
/// matches if it ends with one of these, since some name their scope first.
pub(super) const CODES: &[Rule] = &[
    (
        ErrorClass::Billing,
        &[
            "spendlimitreached",
            "spendlimitexceeded",
            "usagelimitexceeded",
            "billingerror",
            "billingdisabled",
            "billingnotactive",
            "billinghardlimitreached",
            "creditbalanceexhausted",
        ],
    ),
    (ErrorClass::ContentFilter, &["contentfilter", "cyberpolicy", "biopolicy", "policyviolation"]),
    (ErrorClass::RateLimit, &["throttlingexception", "servicequotaexceededexception"]),
    (ErrorClass::Overloaded, &["modelnotreadyexception", "serviceunavailableexception"]),
    (ErrorClass::Timeout, &["modeltimeoutexception"]),
    (ErrorClass::Server, &["internalserverexception", "modelstreamerrorexception", "modelerrorexception"]),
    (ErrorClass::ModelNotFound, &["resourcenotfoundexception", "deploymentnotfound"]),
    (
        ErrorClass::Auth,
        &[
            "unrecognizedclientexception",
            "expiredtokenexception",
            "invalidsignatureexception",
            "incompletesignatureexception",
        ],
    ),
];

/// Codes that say no more than a status does, for errors in a stream, which have none.
pub(super) const STATUS_CODES: [(&str, u16); 3] =
    [("validationexception", 400), ("accessdeniedexception", 403), ("permissionerror", 403)];

/// An error class and the signs of it. Every `+`-separated part of a phrase must occur.
pub(super) type Rule = (ErrorClass, &'static [&'static str]);

/// The rules are tried in order, on lower-case text with `_` and `-` replaced by spaces. Order matters because
/// errors share words: a per-minute rate limit mentions quotas and billing, and a lack of credit mentions tokens.
pub(super) const RULES: &[Rule] = &[
    (
        ErrorClass::RateLimit,
        &[
            "per minute",
            "per min ",
            "perminute",
            "per second",
            "per hour",
            "per day",
            "perday",
            "(tpm)",
            "(rpm)",
            "in flight+budget",
            "in flight requests",
            "concurrency limit",
            "concurrent requests",
            "throttl",
            "allocated quota exceeded",
        ],
    ),
    (
        ErrorClass::Billing,
        &[
            "insufficient quota",
            "insufficient+balance",
            "insufficient+credit",
            "insufficient+fund",
            "credit balance",
            "available credits",
            "out of credit",
            "more credits",
            "no credits",
            "can only afford",
            "spending limit",
            "spending cap",
            "spend limit",
            "spend cap",
            "specified+api usage limit",
            "payment required",
            "payment method",
            "billing+limit reached",
            "billing not active",
            "billing+disabled",
            "arrear",
            "overdue",
            "recharge",
            "余额不足",
            "欠费",
        ],
    ),
    (
        ErrorClass::RateLimit,
        &["rate limit", "ratelimit", "too many requests", "resource exhausted", "usage limit"],
    ),
    (
        ErrorClass::ContextOverflow,
        &[
            "context length",
            "context window",
            "context size",
            "context limit",
            "prompt+too long",
            "input+too long",
            "prompt+exceed+token",
            "input+token+exceed",
            "prompt+exceed+length",
            "input length",
            "`inputs` tokens+`max new tokens` must be",
            "maximum prompt length",
            "maximum model length",
            "token limit+exceed",
            "too many tokens",
            "request too large",
            "payload size exceeds",
            "reduce the length",
            "上下文过长",
            "上下文长度",
        ],
    ),
    (
        ErrorClass::ContentFilter,
        &[
            "content filter",
            "content policy",
            "content management policy",
            "usage polic",
            "policy violation",
            "bio policy",
            "cyber policy",
            "inappropriate content",
            "data inspection",
            "moderation",
            "safety system",
            "content+flagged",
            "prohibited content",
            "敏感",
        ],
    ),
    (
        ErrorClass::Auth,
        &[
            "invalid+api key",
            "incorrect api key",
            "api key not valid",
            "api key+expired",
            "api key+revoked",
            "missing+api key",
            "authentication",
            "unauthenticated",
            "unauthorized",
            "token+expired",
            "organization+disabled",
            "account+deactivated",
            "account+suspended",
        ],
    ),
    (
        ErrorClass::ThinkingUnsupported,
        &[
            "thinking+not support",
            "thinking+unsupported",
            "reasoning+not support",
            "reasoning+unsupported",
            "effort+not support",
            "effort+unsupported",
            "reasoning effort+invalid",
            "reasoning effort+unrecognized",
            "thinking level+invalid",
            "reasoning is mandatory",
            "thinking+cannot be disabled",
            "only works in thinking mode",
            "thinking+between tools",
        ],
    ),
    (
        ErrorClass::ModelNotFound,
        &[
            "model not found",
            "model+is not found",
            "model+not found, try",
            "model+does not exist",
            "model not exist",
            "unknown model",
            "invalid model",
            "no such model",
            "model identifier is invalid",
            "on demand throughput",
            "not a valid model",
            "supported+model names",
            "model+decommissioned",
            "not have access to+model",
            "don't have access to+model",
            "no access to+model",
            "not allowed to+model",
            "model+not allowed",
            "model+not enabled",
            "model+access denied",
        ],
    ),
    (
        ErrorClass::Overloaded,
        &["overloaded", "high demand", "at capacity", "over capacity", "server is busy", "loading model"],
    ),
    // A server that was started without what the request needs may say so with a 500.
    (ErrorClass::BadRequest, &["requires+flag", "requires+to be set", "image+not supported"]),
];

/// When there is no status, these phrases indicate that a retry would fail too.
pub(super) const BAD_REQUEST_PHRASES: [&str; 5] =
    ["invalid", "unsupported", "mismatch", "bad request", "image"];
