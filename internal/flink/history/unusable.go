package history

import (
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"syscall"

	"cloud.google.com/go/auth"
	gcs "cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// ErrUnusable marks the error of a folder that this process can never use as it
// is set up. A failure that may pass, or that is not understood, does not match it.
var ErrUnusable = errors.New("this process cannot use the job's folder")

func unusable(err error) error { return errs.Mark(err, ErrUnusable) }

// judge marks a file system's error if it is [ErrUnusable].
func judge(err error) error {
	for _, lasting := range []error{fs.ErrPermission, syscall.EROFS, syscall.ENOTDIR, syscall.EEXIST, syscall.ELOOP, syscall.ENAMETOOLONG} {
		if errors.Is(err, lasting) {
			return unusable(err)
		}
	}
	return err
}

// judgeCloud is like judge, for Cloud Storage. It ignores errors of the
// operating system, which there come from the network and may pass.
func judgeCloud(err error) error {
	if errors.Is(err, gcs.ErrBucketNotExist) || refusesCall(err) || refusesToken(err) {
		return unusable(err)
	}
	return err
}

func refusesCall(err error) bool {
	refusal, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return false
	}
	switch refusal.Code {
	case http.StatusUnauthorized:
		return true
	case http.StatusForbidden:
		return !slices.ContainsFunc(refusal.Errors, func(item googleapi.ErrorItem) bool {
			return slices.Contains([]string{"rateLimitExceeded", "userRateLimitExceeded", "quotaExceeded", "dailyLimitExceeded"}, item.Reason)
		})
	case http.StatusNotFound: // An upload says no more than this of a missing bucket.
		return !errors.Is(err, gcs.ErrObjectNotExist)
	default:
		return false
	}
}

func refusesToken(err error) bool {
	refusal, ok := errors.AsType[*auth.Error](err)
	return ok && refusal.Response != nil &&
		slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, refusal.Response.StatusCode)
}
