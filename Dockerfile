# Not Alpine: cel-expr-python and google-re2 have no wheels for musl.
FROM python:3.11-slim-bookworm AS build
WORKDIR /src

# The lock also covers the extras. Fetch all of it against its hashes, then install from that what the project needs.
COPY requirements.lock ./
RUN pip download --no-cache-dir --require-hashes --only-binary=:all: --no-deps --dest /src/wheels -r requirements.lock

COPY pyproject.toml README.md LICENSE ./
COPY api api
COPY reconciler reconciler
COPY topologist topologist
RUN python -m venv --without-pip /opt/topologist \
    && pip --isolated --python /opt/topologist/bin/python install \
        --no-cache-dir --no-compile --no-index --find-links /src/wheels .

# Nothing can be compiled on a read-only filesystem, and the base image has no bytecode for the standard library.
# Starting the command once compiles the part of that which it uses.
ENV PYTHONPYCACHEPREFIX=/opt/topologist/bytecode
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/topologist/lib \
    && /opt/topologist/bin/topologist run --help

FROM python:3.11-slim-bookworm
LABEL org.opencontainers.image.title="topologist" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/topologist /opt/topologist
ENV PYTHONPYCACHEPREFIX=/opt/topologist/bytecode PATH=/opt/topologist/bin:$PATH
USER 65532:65532
ENTRYPOINT ["/opt/topologist/bin/topologist"]
CMD ["run"]
