//! Answers calls about users. The gateway has checked who may make them.

use restante_protocol::access::UserCall;
use restante_protocol::call::{Reply, page};
use restante_protocol::limits::{MAX_USER_SETTINGS, MAX_USERS_PER_CALL};
use restante_protocol::{Code, Failure, UserSetting, rotation_statement};

use super::Cluster;
use crate::catalog::{Command, User, UserChange, Users};
use crate::topic::Actor;

impl Cluster {
    pub(super) async fn user_call(&self, actor: &Actor, call: UserCall) -> Result<Reply, Failure> {
        let (me, my_name) = actor.user.as_ref().ok_or_else(Users::absent)?;
        let now = self.peers.now();
        match call {
            UserCall::List { after } => Ok(Reply::Users(
                self.read(|catalog| page(catalog.users().after(after.as_ref()).map(User::info))),
            )),
            UserCall::Info { name } => self.read(|catalog| {
                Ok(Reply::Users(vec![catalog.users().named(name.as_ref().unwrap_or(my_name))?.1.info()]))
            }),
            UserCall::Add { request, users } => {
                if users.len() > MAX_USERS_PER_CALL {
                    return Err(
                        Code::OverLimit.because(format!("one call adds at most {MAX_USERS_PER_CALL} users"))
                    );
                }
                users.iter().try_for_each(|(_, settings)| check_count(settings))?;
                self.change_users(|_| Ok(UserChange::Add { request, users: users.clone(), now })).await
            }
            UserCall::Edit { name, settings } => {
                check_count(&settings)?;
                let edit = |users: &Users| {
                    Ok(UserChange::Edit { user: users.named(&name)?.0, settings: settings.clone(), now })
                };
                self.change_users(edit).await
            }
            UserCall::Remove { name } => {
                self.change_users(|users| Ok(UserChange::Remove { user: users.named(&name)?.0 })).await
            }
            UserCall::RotateKey { new, signature } => {
                let old = actor.key.filter(|old| new.verifies(&rotation_statement(old, &new), &signature));
                let old = old.ok_or_else(|| {
                    Code::Invalid.because("the new key has not signed the change from your key")
                })?;
                self.change_users(|_| Ok(UserChange::Rotate { user: *me, old, new })).await
            }
        }
    }

    async fn change_users(
        &self,
        decide: impl Fn(&Users) -> Result<UserChange, Failure>,
    ) -> Result<Reply, Failure> {
        self.directory.change(|catalog| decide(catalog.users()).map(Command::User)).await.map(|_| Reply::Done)
    }
}

fn check_count(settings: &[UserSetting]) -> Result<(), Failure> {
    if settings.len() > MAX_USER_SETTINGS {
        return Err(
            Code::OverLimit.because(format!("one call gives a user at most {MAX_USER_SETTINGS} settings"))
        );
    }
    Ok(())
}
