"""Signs or verifies the card on standard input, with whichever Python SDK is installed."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from jwt import PyJWKSet

action, algorithm, key = sys.argv[1], sys.argv[2], Path(sys.argv[3]).read_text()
if version("a2a-sdk").startswith("0."):
    card = AgentCard.model_validate(json.load(sys.stdin))

    def dump(signed: AgentCard) -> object:
        return signed.model_dump(mode="json", by_alias=True, exclude_none=True)
else:
    from a2a.client.card_resolver import parse_agent_card
    from a2a.server.request_handlers.response_helpers import agent_card_to_dict as dump

    card = parse_agent_card(json.load(sys.stdin))

if action == "sign":
    header = {"alg": algorithm, "kid": "theirs", "typ": "JOSE"}
    json.dump(dump(create_agent_card_signer(key, header)(card)), sys.stdout)
else:
    create_signature_verifier(lambda kid, _jku: PyJWKSet.from_json(key)[kid], [algorithm])(card)
