"""Works out who writes through a handle, and under which turn."""

from ctxwire.conversation.log.entries import Author, minted_at
from ctxwire.model.identity import Address
from ctxwire.propagation.context import Context, current_context, current_turn
from ctxwire.propagation.signed_identity import Credential
from ctxwire.propagation.token import address_of


class Authorship:
    """It is asked at each write, since a handle can serve several requests and turns."""

    def __init__(self, address: Address, actor_id: str | None, service: str | None) -> None:
        self.actor_id = actor_id
        self._address = address
        self._service = service
        context = current_context()
        # These two are kept, since the handle can outlive the request that it was made in.
        self._origin = context if context and self._is_own(context) else None
        self.first_credential = self._owners_credential(context)

    def holder(self) -> object:
        """Returns whose turn the handle writes under: the request's if its token names this conversation."""
        if current_turn(self):
            return self
        context = current_context()
        if context and (context is self._origin or self._is_own(context)):
            return context
        return self._origin or self

    def author(self) -> Author:
        context = current_context()
        request_id = context.token.request_id if context and context.token else None
        turn = current_turn(self.holder())
        credential = self._owners_credential(context) or self.first_credential
        return Author(self.actor_id, self._service, request_id, turn.id if turn else None, minted_at(credential))

    def _is_own(self, context: Context) -> bool:
        """Says whether the context's token names this conversation and this actor."""
        token = context.token
        return token is not None and token.actor_id == self.actor_id and address_of(token) == self._address

    def _owners_credential(self, context: Context | None) -> Credential | None:
        """Returns the context's token or signed identity, if it is of this conversation's owner."""
        credential = context.credential if context else None
        address = self._address
        is_owners = credential and credential.user_id == address.user_id and credential.tenant_id == address.tenant_id
        return credential if is_owners else None
