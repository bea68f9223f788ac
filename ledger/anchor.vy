# pragma version ==0.4.3
# pragma evm-version paris
"""
@title Checkpoints of one log
@notice Takes only its owner's word, never goes back, and keeps every checkpoint.
"""

struct Checkpoint:
    size: uint256
    root: bytes32

owner: public(address)
log_key: public(bytes32)  # the SHA-256 of the log's public key, as text
count: public(uint256)
checkpoints: public(HashMap[uint256, Checkpoint])


@deploy
def __init__(log_key: bytes32):
    self.owner = msg.sender
    self.log_key = log_key


@external
def anchor(size: uint256, root: bytes32):
    assert msg.sender == self.owner, "not the owner"
    assert size > 0, "an empty log"
    if self.count > 0:
        assert size > self.checkpoints[self.count - 1].size, "not larger"
    self.checkpoints[self.count] = Checkpoint(size=size, root=root)
    self.count += 1
