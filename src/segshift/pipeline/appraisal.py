"""What can be said of a finished stage's model. Test labels are read here, and steer nothing."""

from segshift.core.estimates import Estimate
from segshift.core.progress import say
from segshift.inference.predictor import load_predictor
from segshift.inference.scoring import Scores, evaluate_model
from segshift.models.storage import load_model
from segshift.pipeline.job import Job
from segshift.pipeline.recipe import StageSettings
from segshift.pseudolabels.ranking import estimate
from segshift.reporting.summary import ModelSummary


def estimate_of(job: Job, stage: str) -> Estimate:
    folder, target = job.run.folder(stage), job.target
    assert target

    def find() -> Estimate:
        predictor = load_predictor(folder, job.device, exact=job.recipe.speed.plain)
        return estimate(predictor, target, job.evidence)

    seen = target.stamp, job.run.record.inputs.get("source folder")  # held-out images too
    return job.run.remembered(folder / "estimate.json", seen, Estimate, find)


def appraise(job: Job, name: str, stage: str, settings: StageSettings, exact: bool) -> ModelSummary:
    """`exact` scores in float32, as `evaluate` would; a large teacher is quicker without."""
    folder, test = job.run.folder(stage), job.test
    model = load_model(folder)
    summary = ModelSummary(
        name=name,
        folder=folder.relative_to(job.run.root).as_posix(),
        network=model.card.network.name,
        method=settings.method,
        parameters=sum(parameter.numel() for parameter in model.network.parameters()),
        steps=settings.steps or 0,
        estimate=estimate_of(job, stage) if job.target else None,
    )
    if test:

        def find() -> Scores:
            return evaluate_model(load_predictor(model, job.device, exact=exact), test)

        scores = job.run.remembered(folder / "scores.json", test.stamp, Scores, find)
        summary = summary.model_copy(
            update=scores.model_dump(include=set(ModelSummary.model_fields))
        )
        say(f"{name}: {scores.miou:.1f} mIoU on the test folder.")
    return summary
