package pubsubtest_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/googleemulator"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const project = "projects/" + pubsubtest.Project

// send makes an HTTP request. For Google's emulator it goes to the emulator's
// own port, since the REST in front of that is ours.
func (s *scene) send(method, path, contentType, body string) (httpStatus int, answer string) {
	s.Helper()
	address := s.server.Addr()
	if emulator, ok := broker.FrontAt(address).Backend().(*googleemulator.Emulator); ok {
		address = emulator.Addr()
	}
	request, err := http.NewRequestWithContext(s.ctx, method, "http://"+address+path, strings.NewReader(body))
	s.check(err)
	if body != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	s.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.check(err)
	return response.StatusCode, string(text)
}

// rest makes a call that must succeed, with an answer that has each of wants.
func (s *scene) rest(method, resource, body string, wants ...string) string {
	s.Helper()
	httpStatus, answer := s.send(method, "/v1/"+resource, "application/json", body)
	if httpStatus != http.StatusOK {
		s.Fatalf("%s %s: %d %s", method, resource, httpStatus, answer)
	}
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(answer), ""), want) {
			s.Errorf("%s %s: no %s in %s", method, resource, want, answer)
		}
	}
	return answer
}

func (s *scene) restFails(method, resource, body string, wantHTTP int, want codes.Code) {
	s.Helper()
	httpStatus, answer := s.send(method, "/v1/"+resource, "application/json", body)
	var got struct {
		Error struct {
			Code    int
			Status  codes.Code
			Message string
		}
	}
	err := json.Unmarshal([]byte(answer), &got)
	if err != nil || httpStatus != wantHTTP || got.Error.Code != wantHTTP || got.Error.Status != want || got.Error.Message == "" {
		s.Errorf("%s %s: got %d %s, want %d and %v", method, resource, httpStatus, answer, wantHTTP, want)
	}
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

func restAnswersHealthCheck(s *scene) {
	if httpStatus, answer := s.send("GET", "/", "", ""); httpStatus != http.StatusOK || answer != "Ok\n" {
		s.Errorf("got %d %q", httpStatus, answer)
	}
	if httpStatus, _ := s.send("GET", "/v1/nothing", "", ""); httpStatus != http.StatusNotFound {
		s.Errorf("an unknown path got %d", httpStatus)
	}
}

func restCarriesMessages(s *scene) {
	topic, sub := s.topic+"-rest", s.sub+"-rest"
	s.rest("PUT", topic, "", quoted(topic))
	s.rest("PUT", sub, `{"topic": `+quoted(topic)+`}`, `"ackDeadlineSeconds":10`, `"pushConfig":{}`)
	s.rest("POST", topic+":publish", `{"messages": [{"data": "dGVh", "attributes": {"k": "v"}}]}`, `"messageIds":["`)
	pull := func() string {
		var pulled pb.PullResponse
		s.check(protojson.Unmarshal([]byte(s.rest("POST", sub+":pull", `{"maxMessages": 1}`, `"dGVh"`, `{"k":"v"}`)), &pulled))
		return `{"ackIds": [` + quoted(pulled.ReceivedMessages[0].AckId) + `]}`
	}
	s.rest("POST", sub+":modifyAckDeadline", pull())
	s.rest("POST", sub+":acknowledge", pull())
	s.rest("POST", sub+":pull", `{"maxMessages": 1, "returnImmediately": true}`, "{}")
}

func restAdministers(s *scene) {
	snapshot := strings.Replace(s.sub, "/subscriptions/", "/snapshots/", 1)
	s.rest("PUT", snapshot, `{"subscription": `+quoted(s.sub)+`}`)
	s.rest("GET", project+"/topics?pageSize=1000&alt=json", "", quoted(s.topic))
	s.rest("GET", project+"/subscriptions?pageSize=1000", "", quoted(s.sub))
	s.rest("GET", project+"/snapshots", "", quoted(snapshot))
	s.rest("GET", s.topic+"/subscriptions", "", quoted(s.sub))
	s.rest("GET", s.topic+"/snapshots", "", quoted(snapshot))
	s.rest("PATCH", s.sub, `{"subscription": {"ackDeadlineSeconds": 30}, "updateMask": "ackDeadlineSeconds"}`)
	s.rest("GET", s.sub, "", `"ackDeadlineSeconds":30`)
	s.rest("PATCH", s.topic, `{"topic": {"messageRetentionDuration": "1000s"}, "updateMask": "messageRetentionDuration"}`, `"1000s"`)
	s.rest("POST", s.sub+":modifyPushConfig", `{"pushConfig": {}}`)
	s.rest("POST", s.sub+":seek", `{"snapshot": `+quoted(snapshot)+`}`)

	s.restFails("PUT", s.topic, "", http.StatusConflict, codes.AlreadyExists)
	s.restFails("PUT", s.topic+"-2", `{"misspelt": 1}`, http.StatusBadRequest, codes.InvalidArgument)
	s.restFails("POST", s.topic+":publish", `{"messages": [`, http.StatusBadRequest, codes.InvalidArgument)
	for _, resource := range []string{snapshot, s.sub, s.topic} {
		s.rest("DELETE", resource, "")
		s.restFails("GET", resource, "", http.StatusNotFound, codes.NotFound)
	}
}

func restTakesOtherSpellings(s *scene) {
	s.rest("POST", s.sub+":pull", `{"maxMessages": "1", "returnImmediately": "true"}`, "{}")
	s.restFails("POST", s.sub+":pull", `{"maxMessages": 1, "returnImmediately": "yes"}`, http.StatusBadRequest, codes.InvalidArgument)
	s.rest("PATCH", s.sub, `{"subscription": {"ackDeadlineSeconds": 30, "retain_acked_messages" : "true" }, "update_mask": "ack_deadline_seconds,retainAckedMessages"}`,
		`"ackDeadlineSeconds":30`, `"retainAckedMessages":true`)
	s.rest("PATCH", s.sub+"?updateMask=ack_deadline_seconds", `{"subscription": {"ackDeadlineSeconds": 40}}`, `"ackDeadlineSeconds":40`)
	s.rest("PUT", s.topic+"-2", `{"labels": {"a_b": "true"}}`, `{"a_b":"true"}`)

	for _, suffix := range []string{"%", "%41"} {
		escaped := s.topic + url.PathEscape(suffix)
		s.rest("PUT", escaped, "", quoted(s.topic+suffix))
		s.rest("POST", escaped+":publish", `{"messages": [{"data": "dGVh"}]}`)
		s.rest("GET", escaped, "{}", quoted(s.topic+suffix))
		s.rest("DELETE", escaped, "{}")
		s.restFails("GET", escaped, "", http.StatusNotFound, codes.NotFound)
	}
}

func restServesSchemas(s *scene) {
	name, topic := s.server.Schema(s.topic), s.topic+"-rest"
	var first pb.Schema
	created := s.rest("POST", strings.Replace(name, "/schemas/", "/schemas?schemaId=", 1), `{"type": "AVRO", "definition": `+quoted(orderV1)+`}`)
	s.check(protojson.Unmarshal([]byte(created), &first))
	next := `{"schema": {"name": ` + quoted(name) + `, "type": "AVRO", "definition": ` + quoted(orderV2) + `}}`
	s.rest("POST", project+"/schemas:validate", next)
	s.rest("POST", name+":commit", next, "item")
	s.rest("GET", name+"@"+first.RevisionId, "", first.RevisionId, "cents")
	s.rest("GET", name+":listRevisions?view=FULL", "", first.RevisionId, "item")
	s.rest("GET", project+"/schemas?pageSize=1000", "", quoted(name))

	s.rest("PUT", topic, `{"schemaSettings": {"schema": `+quoted(name)+`, "encoding": "JSON"}}`)
	data := func(payload string) string { return quoted(base64.StdEncoding.EncodeToString([]byte(payload))) }
	s.rest("POST", topic+":publish", `{"messages": [{"data": `+data(`{"cents": 1}`)+`}]}`)
	s.restFails("POST", topic+":publish", `{"messages": [{"data": `+data(`{}`)+`}]}`, http.StatusBadRequest, codes.InvalidArgument)

	s.rest("POST", name+":rollback", `{"revisionId": `+quoted(first.RevisionId)+`}`)
	s.rest("DELETE", name+"@"+first.RevisionId+":deleteRevision", "")
	s.restFails("GET", name+"@"+first.RevisionId, "", http.StatusNotFound, codes.NotFound)
	s.rest("DELETE", name, "")
}

func formContentType(s *scene) string {
	httpStatus, _ := s.send("PUT", "/v1/"+s.topic+"-2", "application/x-www-form-urlencoded", `{"labels": {"a": "b"}}`)
	return choose(httpStatus == http.StatusOK, "accepted", "refused")
}

// publishingJSON publishes a message, given as it is to be sent.
func publishingJSON(message string) func(*scene) string {
	return func(s *scene) string {
		httpStatus, _ := s.send("POST", "/v1/"+s.topic+":publish", "application/json", `{"messages": [`+message+`]}`)
		return choose(httpStatus == http.StatusOK, "accepted", "refused")
	}
}
