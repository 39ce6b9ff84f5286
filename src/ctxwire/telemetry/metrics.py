"""Every metric. docs/observability.md explains them, and alerts.yml has rules on them."""

from ctxwire.telemetry.instruments import Counter, Gauge, Histogram, Names

_POLICIES = Names()
_HIT_OR_MISS = ("hit", "miss")
_COMPRESSORS = ("built_in", "custom")

INJECTIONS = Counter(
    "ctxwire.context.injections",
    "{request}",
    "Requests and jobs that were to get a context, by where and with what outcome.",
    place=("gateway", "asgi", "wsgi", "grpc", "extract", "handler"),
    outcome=("ok", "missing", "invalid", "error", "refused"),
)
PROMPTS = Counter(
    "ctxwire.prompts",
    "{prompt}",
    "Prompts that were asked for: whole, trimmed because they passed the red line, or refused as too_small.",
    policy=_POLICIES,
    outcome=("whole", "trimmed", "too_small"),
)
PROMPT_TOKENS = Histogram(
    "ctxwire.prompt.tokens",
    "{token}",
    "The tokens of each part, in the prompts that have it.",
    (16, 64, 256, 1024, 4096, 16_384, 65_536, 262_144, 1_048_576),
    part=("system", "state", "summary", "window", "recalled", "retrieved", "tools"),
)
RECALLS = Counter(
    "ctxwire.recall.lookups",
    "{prompt}",
    "Prompts with messages older than their window, by whether one of those was recalled for the question.",
    policy=_POLICIES,
    outcome=_HIT_OR_MISS,
)
REPLY_USES = Counter(
    "ctxwire.reply.uses",
    "{reply}",
    "Replies to prompts with recalled messages or a summary, by whether words of that part show in them. An estimate.",
    policy=_POLICIES,
    part=("recalled", "summary"),
    outcome=("used", "unused"),
)
COMPRESSION_RATIO = Histogram(
    "ctxwire.compression.ratio",
    "1",
    "The tokens of a compressed text as a share of its original's.",
    (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75),
    compressor=_COMPRESSORS,
)
COMPRESSION_DURATION = Histogram(
    "ctxwire.compression.duration",
    "s",
    "The time that compressing a text took.",
    (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    compressor=_COMPRESSORS,
)
CACHE_LOOKUPS = Counter(
    "ctxwire.cache.lookups",
    "{lookup}",
    "Lookups of a history, a compressed text or a profile.",
    cache=("history", "compression", "profile"),
    outcome=_HIT_OR_MISS,
)
TURNS = Counter("ctxwire.turns", "{turn}", "Turns that were asked for.", outcome=("taken", "busy"))

ARCHIVE_LAG = Gauge("ctxwire.archive.lag", "s", "How long the oldest write that is not archived has waited.")
ARCHIVE_BACKLOG = Gauge("ctxwire.archive.backlog", "{conversation}", "Conversations that wait for the archive.")
QUEUE_BACKLOG = Gauge("ctxwire.queue.backlog", "{event}", "Tool results that are waiting or being recorded.")
DEAD_LETTERS = Gauge("ctxwire.queue.dead_letters", "{event}", "Tool results that could not be recorded.")
REDIS_UP = Gauge("ctxwire.redis.up", "{state}", "1 if Redis answered when the backlogs were last read, else 0.")
