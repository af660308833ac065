//! Reads the API server's errors: their HTTP status, and a message that is fit for a user.

/// The HTTP status with which the API server refused a request. Other errors have none.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether the error is a refusal by the API server with this HTTP status.
pub fn has_status(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref().and_then(status_code) == Some(code)
}

/// The API server's own message, without the client's dump of the whole reply.
pub fn api_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// Describes an error in one line: by its [`api_message`] if it is kube's, or else with its causes.
pub fn describe_error(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube_error) => api_message(kube_error),
        None => format!("{error:#}"),
    }
}
