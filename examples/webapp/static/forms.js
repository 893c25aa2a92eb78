// A browser drops the answer to a form when it is sent again. After a double click on
// "Log in as", that would be the answer with the cookie, and the link works only once.
let sent = false;
addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  if (sent) event.preventDefault();
  sent = true;
});
addEventListener("pageshow", (event) => {
  if (event.persisted) sent = false; // the Back button
});
