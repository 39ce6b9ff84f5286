from contextlib import contextmanager

import httpx
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support.chat import assistant, small_talk, user
from tests.support.servers import serve

QUESTION = "What was my locker code?"
BUDGET = 400


async def long_ago(conversation):
    """Tells a fact, buries it, and asks for it."""
    told = [user("My locker code is 8421, beside the sauna."), assistant("Noted.")]
    await conversation.append(*told, *small_talk(20), user(QUESTION))


class Meter:
    def __init__(self, reader):
        self._reader = reader

    def points(self):
        data = self._reader.get_metrics_data()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else []
        return {metric.name.removeprefix("ctxwire."): metric.data.data_points for metric in found}

    def __getitem__(self, name):
        """By the labels' values: a counter's count, or a histogram's point."""
        points = self.points().get(name, [])
        return {" ".join(point.attributes.values()): getattr(point, "value", point) for point in points}


def scrape(url, **options):
    response = httpx.get(f"{url}/metrics", **options).raise_for_status()
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    return {" ".join([one.name, *(one.labels[name] for name in sorted(one.labels))]): one.value for one in samples}


class Collector:
    """Takes OTLP over HTTP. `spans` and `metrics` pair each with the attributes of its resource."""

    def __init__(self):
        self.spans, self.metrics, self.received = [], [], b""

    async def take(self, request):
        self.received += (body := await request.body())
        if request.path_params["signal"] == "traces":
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.spans += [(attributes(sent.resource), one) for scope in sent.scope_spans for one in scope.spans]
        else:
            for sent in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.metrics += [
                    (attributes(sent.resource), one) for each in sent.scope_metrics for one in each.metrics
                ]
        return Response()


def attributes(of):
    return {pair.key: pair.value.string_value for pair in of.attributes}


@contextmanager
def collecting():
    collector = Collector()
    with serve(Starlette(routes=[Route("/v1/{signal}", collector.take, methods=["POST"])])) as collector.url:
        yield collector
