"""The stand-in server's artifacts: versions, aliases and files. Each public method answers one operation."""

import json
from dataclasses import dataclass, field
from urllib.parse import quote


@dataclass
class Version:
    id: str
    collection: tuple  # entity, project, name
    given: dict  # what the client asked to create
    number: int | None = None  # once it is committed
    aliases: set = field(default_factory=set)


class Artifacts:
    def __init__(self, url):
        self.url = url
        self.is_full = False
        self.versions = []
        self.stored = {}  # by path on the server
        self.used = []  # (run id, Version)

    def named(self, name):
        return [each for each in self.versions if each.collection[2] == name and each.number is not None]

    def files(self, version):
        names = json.loads(self.stored[self._path(version.id, "wandb_manifest.json")])["contents"]
        return {name: self.stored.get(self._path(version.id, name)) for name in names}

    def CreateArtifact(self, input):
        if self.is_full:
            raise PermissionError("storage quota exceeded")
        collection = (input["entityName"], input["projectName"], input["artifactCollectionName"])
        self.versions.append(version := Version(str(len(self.versions)), collection, input))
        artifact = {"id": version.id, "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}

    def CreateArtifactManifest(self, artifactID, **_):
        return {"createArtifactManifest": self._manifest(artifactID)}

    def UpdateArtifactManifest(self, artifactManifestID, **_):
        return {"updateArtifactManifest": self._manifest(artifactManifestID)}

    def CreateArtifactFiles(self, input):
        nodes = [
            self._upload(file["artifactID"], file["name"]) | {"artifact": {"id": file["artifactID"]}}
            for file in input["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def CommitArtifact(self, artifactID):
        version = self.versions[int(artifactID)]
        earlier = self.named(version.collection[2])
        version.aliases = {each["alias"] for each in version.given["aliases"]}
        for other in earlier:
            other.aliases -= version.aliases
        version.number = len(earlier)
        return {"commitArtifact": {"artifact": {"id": artifactID, "digest": version.given["digest"]}}}

    def ArtifactType(self, **_):
        return {"project": {"artifact": None}}

    def ArtifactMembershipByName(self, entity, project, name, **_):
        if not (version := self._find(entity, project, *name.split(":"))):
            return {"project": {"artifactCollectionMembership": None}}
        return {"project": {"artifactCollectionMembership": self._membership(version)}}

    def ArtifactByID(self, id, **_):
        return {"artifact": self._membership(self.versions[int(id)])["artifact"]}

    def FetchArtifactManifest(self, id):
        file = {"directUrl": self.url + self._path(id, "wandb_manifest.json")}
        return {"artifact": {"currentManifest": {"file": file}}}

    def GetArtifactMembershipFileUrls(self, entity, project, collection, alias, **_):
        version = self._find(entity, project, collection, alias)
        nodes = [
            {"name": name, "directUrl": self.url + self._path(version.id, name)}
            for name in self.files(version)
        ]
        files = {"pageInfo": {"endCursor": None, "hasNextPage": False}, "edges": [{"node": n} for n in nodes]}
        found = {"__typename": "ArtifactSequence", "artifactMembership": {"files": files}}
        return {"project": {"artifactCollection": found}}

    def UseArtifact(self, runName, artifactID, **_):
        self.used.append((runName, self.versions[int(artifactID)]))
        return {"useArtifact": {"artifact": {"id": artifactID}}}

    def _membership(self, version):
        entity, project, _ = version.collection
        owner = {"id": "1", "internalId": "1", "name": project, "entity": {"name": entity}}
        collection = {"__typename": "ArtifactSequence", "name": version.collection[2], "project": owner}
        common = {"id": version.id, "versionIndex": version.number, "createdAt": "2025-01-01T00:00:00"}
        artifact = dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt"))
        artifact |= {
            "artifactSequence": collection,
            "artifactType": {"name": version.given["artifactTypeName"]},
        }
        artifact |= {"ttlDurationSeconds": -2, "ttlIsInherited": False, "tags": [], "state": "COMMITTED"}
        artifact |= {"size": 1, "fileCount": len(self.files(version)), "digest": version.given["digest"]}
        membership = common | {"artifactCollection": collection, "artifact": common | artifact}
        membership["aliases"] = [{"id": alias, "alias": alias} for alias in version.aliases]
        return membership

    def _find(self, entity, project, name, alias):
        for each in self.named(name):
            if each.collection[:2] == (entity, project) and alias in {*each.aliases, f"v{each.number}"}:
                return each
        return None

    def _manifest(self, id):
        return {"artifactManifest": {"id": id, "file": {"id": id} | self._upload(id, "wandb_manifest.json")}}

    def _upload(self, id, name):
        return {"uploadUrl": self.url + self._path(id, name), "uploadHeaders": []}

    def _path(self, id, name):
        return f"/storage/{id}/{quote(name)}"
