//! Asks an OpenID Connect provider who a person is, with the authorization code flow and PKCE.
//!
//! The provider is asked for its settings and keys at each sign-in. So a server starts and works while it is down.

use futures_util::{TryFutureExt, future::BoxFuture};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use daphnis_database::Login;
use daphnis_model::time::{MINUTE, Millis, Span, WallTime};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse, UserInfoClaims,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
        CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::{Authorities, Error, ErrorKind, GroupRole, Result, auth::logins::PERSON};

const TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_BYTES: usize = 1 << 20;
const NAME_CHARS: usize = 120;

pub struct OidcOptions {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub roles: Vec<GroupRole>,
    pub groups_claim: String,
    /// With none, the usual ones that the provider lists are asked for.
    pub scopes: Vec<String>,
    pub session: Span,
}

/// The browser keeps this while it is at the provider, so any server can take the answer.
#[derive(Serialize, Deserialize)]
pub struct PendingSignIn {
    state: String,
    pub(crate) nonce: String,
    verifier: String,
    begun_at: WallTime,
}

impl PendingSignIn {
    pub const LIFE: Millis = 10 * MINUTE;
}

pub struct Oidc {
    pub options: OidcOptions,
    issuer: IssuerUrl,
    callback: RedirectUrl,
    http: Http,
}

struct Http(reqwest::Client);

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = std::io::Error;
    type Future = BoxFuture<'c, std::io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let exchange = async move {
            let request = reqwest::Request::try_from(request)?;
            ensure!(is_private(request.url()), "the provider names an address without https");
            let (mut response, mut answer) = (self.0.execute(request).await?, HttpResponse::default());
            (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
            while let Some(chunk) = response.chunk().await? {
                answer.body_mut().extend(chunk);
                ensure!(answer.body().len() <= ANSWER_BYTES, "its answer is over the limit of 1 MiB");
            }
            Ok(answer)
        };
        Box::pin(exchange.map_err(|error: anyhow::Error| std::io::Error::other(error)))
    }
}

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// These are the claims that the standard does not name, such as the groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || daphnis_model::is_loopback(url)
}

impl Oidc {
    pub fn new(options: OidcOptions, public_url: Option<&str>, authorities: &Authorities) -> anyhow::Result<Self> {
        let issuer = IssuerUrl::new(options.issuer.trim().into()).context("--oidc-issuer is no URL")?;
        ensure!(is_private(issuer.url()), "--oidc-issuer needs https, or anybody on the network could sign in");
        let public_url = public_url.context("--oidc-issuer needs --public-url")?.trim_end_matches('/');
        let callback = RedirectUrl::new(format!("{public_url}/sign-in/callback"))?;
        if options.roles.is_empty() {
            tracing::warn!("nobody can use single sign-on, because no --oidc-role gives a group a role");
        }
        let http = authorities.http_client(issuer.url())?.timeout(TIMEOUT).build()?;
        Ok(Self { options, issuer, callback, http: Http(http) })
    }

    async fn discover(&self) -> Result<(Client, CoreProviderMetadata)> {
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http).await;
        let provider = found.map_err(|error| {
            let error = anyhow!(error);
            tracing::warn!("single sign-on does not work: {error:#}");
            Error::unavailable(
                "the server cannot use the provider of single sign-on, and its log says why; a token still works",
            )
        })?;
        let (id, secret) = (ClientId::new(self.options.client_id.clone()), self.options.client_secret.clone());
        let methods = provider.token_endpoint_auth_methods_supported();
        let has_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(provider.clone(), id, secret.map(ClientSecret::new))
            .set_redirect_uri(self.callback.clone())
            .set_auth_type(if has_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        Ok((client, provider))
    }

    pub async fn begin(&self) -> Result<(String, PendingSignIn)> {
        let ((client, provider), (challenge, verifier)) =
            (self.discover().await?, PkceCodeChallenge::new_random_sha256());
        let mut scopes: Vec<Scope> = self.options.scopes.iter().cloned().map(Scope::new).collect();
        if scopes.is_empty() {
            scopes = ["email", "profile", "groups"].map(|scope| Scope::new(scope.into())).into();
            scopes
                .retain(|scope| provider.scopes_supported().map_or(**scope != "groups", |known| known.contains(scope)));
        }
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        let (state, nonce, verifier) = (state.into_secret(), nonce.secret().clone(), verifier.into_secret());
        Ok((url.into(), PendingSignIn { state, nonce, verifier, begun_at: daphnis_clock::wall() }))
    }

    pub async fn finish(&self, pending: &PendingSignIn, state: &str, code: &str) -> Result<Login> {
        let refuse = |problem: &str| Error::new(ErrorKind::Unauthenticated, problem);
        if state != pending.state || daphnis_clock::wall() - pending.begun_at > PendingSignIn::LIFE {
            return Err(refuse("this sign-in was not begun in this browser, or has expired; sign in again"));
        }
        let (client, provider) = self.discover().await?;
        self.identify(&client, &provider, pending, code).await.map_err(|error| {
            tracing::warn!("a sign-in was refused: {error:#}");
            refuse("the provider's answer was not accepted, and the server's log says why; sign in again")
        })
    }

    async fn identify(
        &self,
        client: &Client,
        provider: &CoreProviderMetadata,
        pending: &PendingSignIn,
        code: &str,
    ) -> anyhow::Result<Login> {
        let http = &self.http;
        let exchange = client.exchange_code(AuthorizationCode::new(code.into()))?;
        let answer =
            exchange.set_pkce_verifier(PkceCodeVerifier::new(pending.verifier.clone())).request_async(http).await?;
        let token: IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm> =
            answer.id_token().context("it has no ID token")?.to_string().parse()?;
        let signed = provider
            .id_token_signing_alg_values_supported()
            .iter()
            .filter(|one| **one != CoreJwsSigningAlgorithm::None);
        let verifier = client.id_token_verifier().set_allowed_algs(signed.cloned());
        let verified = token.claims(&verifier, &Nonce::new(pending.nonce.clone()))?;
        let mut claims: Map<String, Value> = serde_json::from_value(serde_json::to_value(verified)?)?;
        // Some providers give groups and names only when they are asked for them.
        let is_complete = groups_in(&claims, &self.options.groups_claim).is_some() && claims.contains_key("email");
        if !is_complete && provider.userinfo_endpoint().is_some() {
            let request = client.user_info(answer.access_token().clone(), Some(verified.subject().clone()))?;
            let more: UserInfoClaims<OtherClaims, CoreGenderClaim> = request.request_async(http).await?;
            let more: Map<String, Value> = serde_json::from_value(serde_json::to_value(more)?)?;
            claims = more.into_iter().chain(claims).collect();
        }
        let mut groups = groups_in(&claims, &self.options.groups_claim).unwrap_or_default();
        if !self.options.roles.iter().any(|role| groups.contains(&role.group)) {
            tracing::warn!(
                "`{}` has no role; the claim `{}` has {groups:?}",
                name_in(&claims),
                self.options.groups_claim
            );
        }
        groups.retain(|group| self.options.roles.iter().any(|role| role.group == *group));
        Ok(Login { name: name_in(&claims), groups, expires_at: daphnis_clock::wall() + self.options.session.0 })
    }
}

/// The name of a claim may itself have dots, as a URL does.
fn groups_in(claims: &Map<String, Value>, claim: &str) -> Option<Vec<String>> {
    let nested = || {
        let (first, rest) = claim.split_once('.')?;
        rest.split('.').try_fold(claims.get(first)?, |value, key| value.get(key))
    };
    match claims.get(claim).or_else(nested)? {
        Value::Array(groups) => Some(groups.iter().filter_map(Value::as_str).map(Into::into).collect()),
        other => Some(vec![other.as_str()?.into()]),
    }
}

/// A mail address that the provider calls unverified could be anybody's.
fn name_in(claims: &Map<String, Value>) -> String {
    let text = |claim: &str| claims.get(claim)?.as_str().filter(|text| !text.trim().is_empty());
    let email = text("email").filter(|_| claims.get("email_verified") != Some(&Value::Bool(false)));
    let name = email.or(text("preferred_username")).or(text("sub")).unwrap_or_default();
    PERSON.chars().chain(name.trim().chars().filter(|c| !c.is_control() && *c != '/').take(NAME_CHARS)).collect()
}
