"""The webhook for ClusterClasses."""

from api.base import parse
from api.clusterclass import ClusterClass
from api.errors import InvalidObject
from api.objects import Ref, same
from reconciler.compat.budget import Budget
from reconciler.core.questions import drive, metered
from reconciler.core.validation.class_updates import check_compatible, check_deletion, check_users
from reconciler.core.validation.classes import check_class
from reconciler.core.validation.finding import unparsable
from reconciler.sources.answers import LiveAnswerer
from reconciler.webhooks.impact import ClassEdit
from reconciler.webhooks.lookups import Lookups
from reconciler.webhooks.review import Response, Review


class ClassWebhook:
    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups

    async def validate(self, review: Review) -> Response:
        ref = Ref.of(review.subject)
        if review.deletes:
            # One `kubectl delete` removes a Cluster and then its class, faster than a watch.
            return Response(list(check_deletion(await self._lookups.users(ref, afresh=True))))
        if review.old and same(review.old.get("spec"), review.subject.get("spec")):
            return Response()  # Nothing may stand in the way of a pause, a brake or the removal of a finalizer.
        try:
            cls = parse(ClusterClass, review.subject)
        except InvalidObject as error:
            return Response([unparsable(error)])
        budget = Budget()
        checking = metered(budget, lambda: list(check_class(cls, self._lookups.gates, budget)))
        findings = await drive(checking, LiveAnswerer(self._lookups.servers))
        if not review.old:
            return Response(findings)
        try:
            old = parse(ClusterClass, review.old)
        except InvalidObject:
            return Response(findings)  # Fixing a class that was stored unreadable must be possible.
        users = await self._lookups.users(ref)
        findings += [*check_compatible(old, cls), *check_users(old, cls, users)]
        if findings or not users:
            return Response(findings)
        return Response(warnings=await ClassEdit(self._lookups, review.old, review.subject).warnings(users))
