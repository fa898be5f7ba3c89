"""The webhook for ClusterClasses."""

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject
from api.objects import Ref, same
from reconciler.controllers.manager import Runtime
from reconciler.core.validation.class_updates import check_compatible, check_deletion, check_users
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.finding import unparsable
from reconciler.webhooks.impact import ImpactForecast
from reconciler.webhooks.lookups import Lookups
from reconciler.webhooks.review import Review, Verdict


class ClassWebhook:
    def __init__(self, runtime: Runtime, lookups: Lookups) -> None:
        self._runtime, self._lookups = runtime, lookups

    async def validate(self, review: Review) -> Verdict:
        ref = Ref.of(review.subject)
        if review.deletes:
            # One `kubectl delete` removes a Cluster and then its class, faster than a watch.
            return Verdict(list(check_deletion(await self._lookups.users(ref, afresh=True))))
        if review.old and same(review.old.get("spec"), review.subject.get("spec")):
            return Verdict()  # Nothing may stand in the way of a pause, a brake or the removal of a finalizer.
        try:
            cls = parse(ClusterClass, review.subject)
        except InvalidObject as error:
            return Verdict([unparsable(error)])
        findings = list(check_class(cls, self._runtime.settings.gates))
        if not review.old:
            return Verdict(findings)
        try:
            old = parse(ClusterClass, review.old)
        except InvalidObject:
            return Verdict(findings)  # Mending a class that was stored unreadable must be possible.
        users = await self._lookups.users(ref)
        findings += [*check_compatible(old, cls), *check_users(old, cls, users)]
        if findings or not users:
            return Verdict(findings)
        return Verdict(warnings=await ImpactForecast(self._runtime, self._lookups, old, cls).warnings(users))
