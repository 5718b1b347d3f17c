//! What a driver's compiler made of a kernel, for `CUBECL_DUMP`.

use ash::khr::pipeline_executable_properties::Device as Extension;
use ash::vk;
use std::ffi::CStr;

/// What a pipeline must be created with.
pub(crate) const CAPTURE: vk::PipelineCreateFlags = vk::PipelineCreateFlags::from_raw(
    vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR.as_raw()
        | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR.as_raw(),
);

#[derive(Default)]
pub(crate) struct Report {
    /// A `name: value` on each line, in the driver's own terms.
    pub statistics: String,
    /// The last form of the code that the driver shows, if it shows any.
    pub assembly: Vec<u8>,
}

pub(crate) fn describe(
    extension: &Extension,
    pipeline: vk::Pipeline,
) -> Result<Report, vk::Result> {
    let mut report = Report::default();
    let info = vk::PipelineInfoKHR::default().pipeline(pipeline);
    // SAFETY: the feature is enabled, and the pipeline is of this device.
    let executables = unsafe { extension.get_pipeline_executable_properties(&info) }?;
    for (index, executable) in (0..).zip(executables) {
        let info =
            vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(index);
        report.statistics += &format!("Plane width: {}\n", executable.subgroup_size);
        // SAFETY: the pipeline was created with `CAPTURE`, and has this executable.
        for statistic in unsafe { extension.get_pipeline_executable_statistics(&info) }? {
            let name = statistic.name_as_c_str().unwrap_or_default().to_string_lossy();
            report.statistics += &format!("{name}: {}\n", value(&statistic));
        }
        report.assembly.extend(last_representation(extension, &info)?);
    }
    Ok(report)
}

fn value(statistic: &vk::PipelineExecutableStatisticKHR) -> String {
    use vk::PipelineExecutableStatisticFormatKHR as Format;
    // SAFETY: the format says which of the union's fields is set.
    unsafe {
        match statistic.format {
            Format::BOOL32 => statistic.value.b32.to_string(),
            Format::INT64 => statistic.value.i64.to_string(),
            Format::FLOAT64 => statistic.value.f64.to_string(),
            _ => statistic.value.u64.to_string(),
        }
    }
}

fn last_representation(
    extension: &Extension,
    info: &vk::PipelineExecutableInfoKHR,
) -> Result<Vec<u8>, vk::Result> {
    // SAFETY: the pipeline was created with `CAPTURE`, and has this executable.
    let mut forms = unsafe { extension.get_pipeline_executable_internal_representations(info) }?;
    let mut count = forms.len() as u32;
    let Some(last) = forms.last_mut().filter(|form| form.is_text == vk::TRUE) else {
        return Ok(Vec::new());
    };
    // That call gave only the sizes.
    let mut text = vec![0_u8; last.data_size];
    last.p_data = text.as_mut_ptr().cast();
    let fill = extension.fp().get_pipeline_executable_internal_representations_khr;
    // SAFETY: there are `count` forms, and the one with a buffer has the size that it says.
    unsafe { fill(extension.device(), info, &mut count, forms.as_mut_ptr()) }.result()?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_bytes().into())
}
