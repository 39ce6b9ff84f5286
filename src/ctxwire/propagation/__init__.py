"""Signs the context token, holds it during a request, and sends it on."""
