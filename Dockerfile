FROM python:3.14-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/venv \
    && pip --python /opt/venv/bin/python install --no-cache-dir --constraint constraints.txt ".[postgres]" \
    && ln -s /opt/venv/lib/python3.*/site-packages/ctxwire/samples /opt/venv/samples

FROM python:3.14-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/venv/samples PYTHONUNBUFFERED=1
RUN useradd --uid 10001 ctxwire
# A number, so that Kubernetes can tell that it is not root.
USER 10001
CMD ["ctxwire", "--help"]
