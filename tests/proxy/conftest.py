import httpx
import pytest

from tests.proxy.support import ALICE, Model, Service, gateway
from tests.support.servers import free_port, serve


@pytest.fixture(scope="package")
def served_service():
    service = Service()
    with serve(service.app) as service.url:
        yield service


@pytest.fixture
def service(served_service):
    served_service.answer, served_service.closes = None, []
    return served_service


@pytest.fixture(scope="package")
def served_model():
    model = Model()
    with serve(model.app) as model.url:
        yield model


@pytest.fixture
def model(served_model):
    served_model.reset()
    return served_model


@pytest.fixture(scope="package")
def proxy(served_service):
    routes = {
        "/orders": {},
        "/orders/admin": {"app_id": "admin", "scenario_id": "refund", "audience": "inner"},
        "/chats": {"conversation_paths": ["/chats/{conversation_id}/messages"]},
        "/open": {"public": True},
        "/open/secret": {},
        "/plain": {"stateless": True, "keep_authorization": True},
        "/hasty": {"timeout": 1},
        "/dead": {"upstream": f"http://127.0.0.1:{free_port()}"},
    }
    config = {
        "routes": [{"prefix": prefix, "upstream": served_service.url} | rest for prefix, rest in routes.items()],
        "allowed_origins": ["https://app.example"],
        "body_limit": 64 * 2**20,
    }
    with gateway(config) as url:
        yield url


@pytest.fixture
def client(proxy, service):
    with httpx.Client(base_url=proxy, headers=ALICE, timeout=20) as client:
        yield client
