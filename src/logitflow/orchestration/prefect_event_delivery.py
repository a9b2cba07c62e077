"""The managed server's message broker and event ordering, which Prefect loads by module name.

Both are Prefect's in-memory ones, without the ways in which those lose a notification. Their base
classes are not public, as the names in `prefect_internals` are not.
"""

import asyncio
import time
from typing import Any, ClassVar

from prefect.server.events.ordering import memory as ordering
from prefect.server.events.schemas.events import ReceivedEvent
from prefect.server.utilities.messaging import MessageHandler, StopConsumer
from prefect.server.utilities.messaging import memory as broker

# The rest of a broker module's interface.
Publisher = broker.Publisher
ephemeral_subscription = broker.ephemeral_subscription
break_topic = broker.break_topic

_RETRY_DELAYS_SECONDS = (1, 3, 9)  # one for each of a subscription's retries
_POLL_SECONDS = 0.01


class CausalOrdering(ordering.CausalOrdering):
    """Never holds an event back for a predecessor that this process has not received.

    Prefect holds such an event in memory for 15 minutes, and with it every later state of its run.
    That predecessor never arrives if it is a Scheduled state, for which the scheduler emits no
    event, or if it preceded a restart. One server publishes a run's states in order anyway.
    """

    async def wait_for_leader(self, event: ReceivedEvent) -> None:
        if event.follows and await self.event_has_started_processing(event.follows):
            await super().wait_for_leader(event)


class Consumer(broker.Consumer):
    """Counts the messages that are being handled, and delays the retry of one that fails.

    Prefect's immediate retries all fail while a webhook restarts or the database is locked.
    """

    active_message_count: ClassVar[int] = 0

    async def run(self, handler: MessageHandler) -> None:
        async def handle_message(message: Any) -> None:
            Consumer.active_message_count += 1
            try:
                await handler(message)
            except StopConsumer:
                raise
            except Exception:
                if message.retry_count < len(_RETRY_DELAYS_SECONDS):
                    await asyncio.sleep(_RETRY_DELAYS_SECONDS[message.retry_count])
                raise
            finally:
                Consumer.active_message_count -= 1

        await super().run(handle_message)


async def wait_for_consumers(timeout_seconds: float) -> None:
    """Wait until every event and every action is handled. At shutdown, Prefect discards them."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        queues = [
            queue
            for topic_name in ("events", "actions")
            for subscription in broker.Topic.by_name(topic_name)._subscriptions
            for queue in (subscription._queue, subscription._retry)
        ]
        if not Consumer.active_message_count and all(queue.empty() for queue in queues):
            return
