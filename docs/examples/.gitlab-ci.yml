workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

variables:
  GIT_DEPTH: "0"  # --base needs the commit that the branch started from.
  # Name each stage. A glob would miss one that the merge request deletes.
  STAGES: -k clusters/dev -k clusters/staging -k clusters/prod

default:
  image: python:3.11
  before_script:
    - python -m pip install "$TOPOLOGIST_WHEEL"
    - |
      if ! command -v kubectl; then
        curl -fsSLo /usr/local/bin/kubectl https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubectl
        chmod +x /usr/local/bin/kubectl
      fi

test:
  script:
    - topologist lint $STAGES --strict
    - topologist test tests -k class --junit junit.xml
  artifacts:
    when: always
    reports:
      junit: junit.xml

plan:
  script:
    - >-
      topologist plan $STAGES --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
      --group-by stage --fail-on delete -o markdown > plan.md
  after_script:  # It runs after a failed plan too. COMMENT_TOKEN is a project access token with the scope api.
    - test -s plan.md || echo "**The plan failed.** The job's log has the cause." > plan.md
    - >-
      curl -fsS --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@plan.md
      "$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
