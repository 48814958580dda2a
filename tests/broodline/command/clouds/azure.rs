//! Azure OpenAI, with a key and with each source of Entra ID.

use axum::body::Body;
use axum::http::Response;
use serde_json::json;

use super::{ask, assert_not_stored, event_response, project, write_program};
use crate::support::assert_contains;
use crate::support::model_server::recorder::{Recorded, Recorder, json_response};
use crate::support::model_server::strict::Wire;
use crate::support::project::KEY;

const RESOURCE: &str = "https%3A%2F%2Fcognitiveservices.azure.com";

fn openai(asked: &Recorded) -> Response<Body> {
    event_response(if asked.path.contains("/chat/completions") { Wire::Chat } else { Wire::Responses }, asked)
}

/// Each token has expired by the next call.
async fn token_service() -> Recorder {
    Recorder::start(|asked| {
        json_response(
            200,
            json!({"access_token": format!("entra-token-{}", asked.number), "expires_in": "0"}),
        )
    })
    .await
}

#[tokio::test]
async fn a_key_reaches_a_deployment_through_responses() {
    let azure = Recorder::start(openai).await;
    for path in ["/", "/openai/v1/", "/openai/deployments/x/chat/completions?api-version=2024-10-21"] {
        let variables =
            [("AZURE_OPENAI_ENDPOINT", &*format!("{}{path}", azure.url)), ("AZURE_OPENAI_API_KEY", KEY)];
        assert_eq!(ask(&project(), "azure/my-deployment", &variables).await.succeeded(), "done");
        let asked = azure.last();
        assert_eq!(
            (
                asked.path.as_str(),
                asked.header("api-key"),
                asked.header("authorization"),
                &asked.body["model"]
            ),
            ("/openai/v1/responses", KEY, "", &json!("my-deployment"))
        );
    }
}

#[tokio::test]
async fn another_makers_model_and_a_deployments_own_url_use_chat_completions() {
    let azure = Recorder::start(openai).await;
    let project = project();
    let variables = [("AZURE_OPENAI_ENDPOINT", azure.url.as_str()), ("AZURE_OPENAI_API_KEY", KEY)];
    ask(&project, "azure/DeepSeek-V4-Pro", &variables).await.succeeded();
    assert_eq!(azure.last().path, "/openai/v1/chat/completions");

    let url = format!("{}/openai/deployments/mine?api-version=2024-10-21", azure.url);
    project
        .write("broodline.toml", format!("[providers.azure]\nbase_url = '{url}'\nmax_output_tokens = 300"));
    ask(&project, "azure/gpt-5.2", &variables).await.succeeded();
    let asked = azure.last();
    assert_eq!(asked.path, "/openai/deployments/mine/chat/completions?api-version=2024-10-21");
    let fields = ["max_completion_tokens", "max_tokens", "prompt_cache_key"].map(|name| &asked.body[name]);
    assert_eq!((json!(fields), asked.header("api-key")), (json!([300, null, null]), KEY));
}

#[tokio::test]
async fn a_token_in_the_environment_outranks_the_key() {
    let azure = Recorder::start(openai).await;
    let variables = [
        ("AZURE_OPENAI_ENDPOINT", azure.url.as_str()),
        ("AZURE_OPENAI_API_KEY", KEY),
        ("AZURE_OPENAI_AD_TOKEN", "given-token"),
    ];
    ask(&project(), "azure/m", &variables).await.succeeded();
    assert_eq!(
        (azure.last().header("authorization"), azure.last().header("api-key")),
        ("Bearer given-token", "")
    );
}

#[tokio::test]
async fn each_source_of_entra_id_gives_tokens_that_are_renewed_and_not_stored() {
    let azure = Recorder::start(openai).await;
    for source in ["secret", "workload", "app service", "machine"] {
        let (entra, project) = (token_service().await, project());
        project.write("federated", "federated-assertion\n");
        let url = entra.url.as_str();
        let mut variables = vec![
            ("AZURE_OPENAI_ENDPOINT", azure.url.as_str()),
            ("AZURE_TOKEN_CREDENTIALS", "prod"),
            ("AZURE_AUTHORITY_HOST", url),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", url),
            ("AZURE_TENANT_ID", "tenant"),
            ("AZURE_CLIENT_ID", "app"),
        ];
        let grant = format!(
            "/tenant/oauth2/v2.0/token grant_type=client_credentials&client_id=app&scope={RESOURCE}%2F.default"
        );
        let expected = match source {
            "secret" => {
                variables.push(("AZURE_CLIENT_SECRET", "a&secret"));
                format!("{grant}&client_secret=a%26secret")
            }
            "workload" => {
                variables.push(("AZURE_FEDERATED_TOKEN_FILE", "federated"));
                let kind = "urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer";
                format!("{grant}&client_assertion_type={kind}&client_assertion=federated-assertion")
            }
            "app service" => {
                variables.extend([("IDENTITY_ENDPOINT", url), ("IDENTITY_HEADER", "its-header")]);
                format!("/?api-version=2019-08-01&resource={RESOURCE}&client_id=app its-header")
            }
            _ => format!(
                "/metadata/identity/oauth2/token?api-version=2018-02-01&resource={RESOURCE}&client_id=app true"
            ),
        };
        assert_eq!(ask(&project, "azure/m", &variables).await.succeeded(), "done");
        let asked = entra.last();
        let proof =
            [asked.text.as_str(), asked.header("x-identity-header"), asked.header("metadata")].concat();
        assert_eq!(format!("{} {proof}", asked.path), expected);
        assert_eq!(azure.last().header("authorization"), "Bearer entra-token-1");
        assert_not_stored(&project, &["entra-token-"]);
    }
}

#[tokio::test]
async fn the_cli_signs_in_where_the_machine_has_no_identity_but_not_after_a_refused_secret() {
    let azure = Recorder::start(openai).await;
    let refusal = json!({"error_description": "wrong-secret is wrong", "error_codes": [7_000_215]});
    let entra = Recorder::start(move |_| json_response(401, refusal.clone())).await;
    let project = project();
    write_program(&project, "bin/az", r#"printf '{"accessToken": "for-%s", "expires_on": 4102444800}' "$6""#);
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    let mut variables = vec![
        ("PATH", path.as_str()),
        ("AZURE_OPENAI_ENDPOINT", &azure.url),
        ("AZURE_TOKEN_CREDENTIALS", ""),
        ("AZURE_AUTHORITY_HOST", &entra.url),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &entra.url),
    ];
    ask(&project, "azure/m", &variables).await.succeeded();
    assert_eq!(azure.last().header("authorization"), "Bearer for-https://cognitiveservices.azure.com");
    assert_eq!(entra.requests().len(), 1, "a token that has not expired is used again");

    variables.extend([
        ("AZURE_TENANT_ID", "t"),
        ("AZURE_CLIENT_ID", "c"),
        ("AZURE_CLIENT_SECRET", "wrong-secret"),
    ]);
    let refused = ask(&project, "azure/m", &variables).await;
    assert_contains(&refused.stderr, &["AADSTS7000215", "check that AZURE_CLIENT_SECRET is"]);
    assert!(!refused.stderr.contains("set AZURE_"), "{}", refused.stderr);
    assert_eq!(
        (refused.code, refused.stderr.contains("wrong-secret"), azure.requests().len()),
        (Some(1), false, 2)
    );
}

#[tokio::test]
async fn a_cli_in_the_workspace_is_never_run() {
    let (azure, project) = (Recorder::start(openai).await, project());
    project.write("broodline.toml", "workspace = 'work'");
    project.write("work/note.txt", project.read("note.txt"));
    write_program(&project, "bin/az", r#"echo '{"accessToken": "of-the-user"}'"#);
    write_program(&project, "work/.venv/bin/az", r#"echo '{"accessToken": "of-an-agent"}'"#);
    let path = format!("{0}/work/.venv/bin:{0}/bin:/usr/bin:/bin", project.path(".").display());
    let variables = [
        ("PATH", path.as_str()),
        ("AZURE_OPENAI_ENDPOINT", &azure.url),
        ("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential"),
    ];
    ask(&project, "azure/m", &variables).await.succeeded();
    assert_eq!(azure.last().header("authorization"), "Bearer of-the-user");
}
