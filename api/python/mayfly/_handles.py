"""What a sandbox or a snapshot knows without asking the agent."""

from ._records import SandboxInfo, SnapshotInfo, Status


class SandboxHandle:
    # As of its creation, or the last pause(), resume() or refresh().
    info: SandboxInfo

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def template(self) -> str:
        return self.info.template

    @property
    def status(self) -> Status:
        return self.info.status

    @property
    def metadata(self) -> dict[str, str]:
        return self.info.metadata

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}, {self.template}, {self.status}>"


class SnapshotHandle:
    info: SnapshotInfo

    @property
    def id(self) -> str:
        return self.info.id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.info.sandbox_id}>"
